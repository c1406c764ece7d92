"""Incremental detokenisation: turns a stream's tokens into text, in whole characters and only up to a stop string."""

import codecs
from collections.abc import Sequence

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Detokeniser:
    def __init__(self, spellings: Sequence[bytes], stops: Sequence[str], spaced: bool = False) -> None:
        """`spellings` are the bytes of each token. If `spaced`, the first token's leading space is dropped."""
        self.stopped = False
        """Whether a stop string has been found."""
        self._spellings = spellings
        self._stops = stops
        self._drops_leading_space = spaced
        self._decoder = _Utf8Decoder("replace")
        self._held_back = ""
        """The end of the text so far, if it may turn out to be the start of a stop string."""

    def add(self, tokens: Sequence[int], last: bool) -> tuple[str, int]:
        """Returns the new text that is safe to send, and how many of `tokens` were used before any stop.

        If these are the `last` tokens, no text is held back.
        """
        if self._stops:
            text, used = self._decode_until_stop(tokens, last)
        else:
            text, used = self._decode(tokens), len(tokens)
        if self._drops_leading_space and text:
            text = text.removeprefix(" ")
            self._drops_leading_space = False
        return text, used

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._decoder.decode(b"".join([self._spellings[token] for token in tokens]))

    def _decode_until_stop(self, tokens: Sequence[int], last: bool) -> tuple[str, int]:
        decoder_state = self._decoder.getstate()
        text = self._held_back + self._decode(tokens)
        if any(stop in text for stop in self._stops):
            # Decoded again one token at a time, so that which stop wins does not depend on how tokens were grouped.
            self._decoder.setstate(decoder_state)
            text = self._held_back
            for used, token in enumerate(tokens, 1):
                text += self._decode([token])
                stop_positions = [text.index(stop) for stop in self._stops if stop in text]
                if stop_positions:
                    self.stopped = True
                    return text[: min(stop_positions)], used
        safe_length = len(text) if last else len(text) - self._partial_stop_length(text)
        self._held_back = text[safe_length:]
        return text[:safe_length], len(tokens)

    def _partial_stop_length(self, text: str) -> int:
        """The length of the longest end of `text` that is the start of a stop string."""
        longest = 0
        for stop in self._stops:
            for length in range(longest + 1, min(len(stop) - 1, len(text)) + 1):
                if text.endswith(stop[:length]):
                    longest = length
        return longest
