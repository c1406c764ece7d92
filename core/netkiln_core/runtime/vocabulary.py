"""Text to tokens and back. Token 0 is padding, and stands for any character that training never saw."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Vocabulary

_PIECE_CHARACTERS = 1 << 16


def padded_length(length: int, least: int = 16) -> int:
    """Lengths come in a few sizes, so that requests can share batches, and training steps graphs."""
    step = max(least, 1 << max(0, length.bit_length() - 2))
    return max(1, -(-length // step)) * step


class Tokens:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._points = _code_points(vocabulary.characters)
        self._tokenizer: Any = vocabulary.tokenizer and _library().Tokenizer.from_str(vocabulary.tokenizer)

    @classmethod
    def of_characters(cls, texts: Sequence[str]) -> "Tokens":
        return cls(Vocabulary(characters="".join(sorted(set().union(*texts)))))

    @classmethod
    def of_subwords(cls, texts: Sequence[str], size: int, *, fold: bool) -> "Tokens":
        """Pairs of bytes are merged, so any script works. `fold` ignores case and spelling, and cannot be undone."""
        library = _library()
        tokenizer, split = library.Tokenizer(library.models.BPE()), library.pre_tokenizers.ByteLevel
        tokenizer.pre_tokenizer = split(add_prefix_space=fold)
        if fold:
            rules = library.normalizers
            quotes = (
                rules.Replace(library.Regex("[\u2018\u2019]"), "'"),
                rules.Replace(library.Regex("[\u201c\u201d]"), '"'),
            )
            spaces = rules.Replace(library.Regex(r"\s+"), " ")
            tokenizer.normalizer = rules.Sequence([rules.NFKC(), rules.Lowercase(), *quotes, spaces, rules.Strip()])
        # No text can hold the padding token's name, since bytes are spelt with other letters.
        options = {"special_tokens": ["∅"], "initial_alphabet": split.alphabet(), "show_progress": False}
        pieces = (piece for text in texts for piece in _pieces(text))
        tokenizer.train_from_iterator(pieces, library.trainers.BpeTrainer(vocab_size=size, min_frequency=2, **options))
        plain = library.Tokenizer(tokenizer.model)  # Without the special token, which a text could otherwise ask for.
        plain.pre_tokenizer = tokenizer.pre_tokenizer
        if fold:
            plain.normalizer = tokenizer.normalizer
        return cls(Vocabulary(tokenizer=plain.to_str()))

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size()) if self._tokenizer else len(self._points) + 1

    def encode(self, text: str) -> Array:
        if self._tokenizer:
            return np.concatenate([np.zeros(0, np.int64), *self.encode_each(_pieces(text))])
        points = _code_points(text)
        places = np.searchsorted(self._points, points).clip(max=len(self._points) - 1)
        return np.where(self._points[places] == points, places + 1, 0)

    def encode_each(self, texts: Sequence[str]) -> list[Array]:
        if not self._tokenizer:
            return list(map(self.encode, texts))
        groups = (self._tokenizer.encode_batch_fast(texts[start : start + 64]) for start in range(0, len(texts), 64))
        return [np.array(found.ids, np.int64) for group in groups for found in group]

    def padded(self, texts: Sequence[str], window: int) -> Array:
        """The first `window` tokens of each text."""
        rows = self.encode_each([text[: 32 * window] for text in texts])
        tokens = np.zeros((len(rows), min(window, padded_length(max(map(len, rows))))), np.int64)
        for target, row in zip(tokens, rows, strict=True):
            target[: len(row)] = row[:window]
        return tokens

    @cached_property
    def spellings(self) -> list[bytes]:
        """Each token in UTF-8. A subword may hold part of a character."""
        if not self._tokenizer:
            return [b"", *(character.encode() for character in self.vocabulary.characters)]
        # The library writes each byte as a printable character: itself if it is one, and else the next from U+0100.
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        table = {256 + n: byte for n, byte in enumerate(byte for byte in range(256) if byte not in printable)}
        return [
            b"",
            *(self._tokenizer.id_to_token(id).translate(table).encode("latin-1") for id in range(1, len(self))),
        ]


def _library() -> Any:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads ignore a container's CPU limit.
    import tokenizers

    return tokenizers


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _pieces(text: str) -> list[str]:
    """The library keeps hundreds of bytes for each token, so a long text goes in pieces, cut before line ends."""
    cuts = [0]
    while len(text) - cuts[-1] > _PIECE_CHARACTERS:
        limit = cuts[-1] + _PIECE_CHARACTERS
        cuts.append(max(text.rfind("\n", cuts[-1] + 1, limit), 0) or limit)
    return [text[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(text)], strict=True)]
