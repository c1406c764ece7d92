"""Turns a stream's tokens into text: in whole characters, and only up to a stop string."""

import codecs
from collections.abc import Sequence

_Decoder = codecs.getincrementaldecoder("utf-8")


class Continuation:
    def __init__(self, spellings: Sequence[bytes], stops: Sequence[str], spaced: bool = False) -> None:
        """If `spaced`, the tokens begin with a space that is no part of the text."""
        self._spaced = spaced
        self.stopped = False
        self._spellings, self._stops = spellings, stops
        self._decoder = _Decoder("replace")
        self._held = ""

    def add(self, tokens: Sequence[int], last: bool) -> tuple[str, int]:
        """The text that is now certain, and how many of `tokens` came before any stop."""
        text, count = self._certain(tokens, last)
        if self._spaced and text:
            text, self._spaced = text.removeprefix(" "), False
        return text, count

    def _certain(self, tokens: Sequence[int], last: bool) -> tuple[str, int]:
        before = self._decoder.getstate() if self._stops else None
        text = self._held + self._decoder.decode(b"".join([self._spellings[token] for token in tokens]))
        if before is None:
            return text, len(tokens)
        if any(stop in text for stop in self._stops):  # Again token by token, so that batching cannot change which.
            self._decoder.setstate(before)
            text = self._held
            for count, token in enumerate(tokens, 1):
                text += self._decoder.decode(self._spellings[token])
                if found := [text.index(stop) for stop in self._stops if stop in text]:
                    self.stopped = True
                    return text[: min(found)], count
        starts = [n for stop in self._stops for n in range(1, min(len(stop), len(text) + 1)) if text.endswith(stop[:n])]
        cut = len(text) - (0 if last else max(starts, default=0))
        self._held = text[cut:]
        return text[:cut], len(tokens)
