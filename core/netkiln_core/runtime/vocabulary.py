"""Text to tokens and back. Token 0 is padding, and stands for any character that training never saw."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Vocabulary

_PIECE_CHARACTERS = 1 << 16
_TEXTS_AT_ONCE = 64
# Hardly any subword is longer, so the text beyond so many characters for each token of a window need not be read.
_MOST_CHARACTERS_PER_TOKEN = 32


def padded_length(length: int, least: int = 16) -> int:
    """Rounds up to one of a few sizes, so that requests can share a batch and training steps can share a CUDA graph.

    There are two sizes for each doubling, and none is closer to the next than `least`.
    """
    step = max(least, 1 << max(0, length.bit_length() - 2))
    return max(1, math.ceil(length / step)) * step


class Tokens:
    """A vocabulary of characters or of subwords, ready to use."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._code_points = _code_points(vocabulary.characters)
        self._tokenizer: Any = _library().Tokenizer.from_str(vocabulary.tokenizer) if vocabulary.tokenizer else None

    @classmethod
    def of_characters(cls, texts: Sequence[str]) -> "Tokens":
        return cls(Vocabulary(characters="".join(sorted(set().union(*texts)))))

    @classmethod
    def of_subwords(cls, texts: Sequence[str], size: int, *, fold: bool) -> "Tokens":
        """Byte-level BPE, so any script works. With `fold`, text is normalised first, which cannot be undone."""
        library = _library()

        def tokenizer_with(model: Any) -> Any:
            tokenizer = library.Tokenizer(model)
            tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=fold)
            if fold:
                tokenizer.normalizer = _normaliser()
            return tokenizer

        trainer = library.trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            special_tokens=["∅"],  # It reserves token 0. No byte is spelt with this character.
            initial_alphabet=library.pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        trained = tokenizer_with(library.models.BPE())
        trained.train_from_iterator((piece for text in texts for piece in _pieces(text)), trainer)
        # A new tokenizer has no special token, so that a text which holds that character does not get token 0.
        return cls(Vocabulary(tokenizer=tokenizer_with(trained.model).to_str()))

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size()) if self._tokenizer else len(self._code_points) + 1

    def encode(self, text: str) -> Array:
        if self._tokenizer:
            return np.concatenate([np.zeros(0, np.int64), *self.encode_each(_pieces(text))])
        known, points = self._code_points, _code_points(text)
        places = np.searchsorted(known, points).clip(max=len(known) - 1)
        return np.where(known[places] == points, places + 1, 0)

    def encode_each(self, texts: Sequence[str]) -> list[Array]:
        if not self._tokenizer:
            return [self.encode(text) for text in texts]
        rows = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encodings = self._tokenizer.encode_batch_fast(texts[start : start + _TEXTS_AT_ONCE])
            rows += [np.array(encoding.ids, np.int64) for encoding in encodings]
        return rows

    def padded(self, texts: Sequence[str], window: int) -> Array:
        """The first `window` tokens of each text, as rows of one length."""
        rows = self.encode_each([text[: _MOST_CHARACTERS_PER_TOKEN * window] for text in texts])
        length = min(window, padded_length(max(map(len, rows))))
        tokens = np.zeros((len(rows), length), np.int64)
        for target, row in zip(tokens, rows, strict=True):
            target[: len(row)] = row[:window]
        return tokens

    @cached_property
    def spellings(self) -> list[bytes]:
        """Each token in UTF-8. A subword may hold part of a character."""
        if not self._tokenizer:
            return [b"", *(character.encode() for character in self.vocabulary.characters)]
        # The library writes each byte as a printable character: itself if it is one, and else the next from U+0100.
        printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
        unprintable = [byte for byte in range(256) if byte not in printable]
        byte_by_stand_in = dict(enumerate(unprintable, start=256))
        names = (self._tokenizer.id_to_token(token) for token in range(1, len(self)))
        return [b"", *(name.translate(byte_by_stand_in).encode("latin-1") for name in names)]


def _library() -> Any:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads ignore a container's CPU limit.
    import tokenizers

    return tokenizers


def _normaliser() -> Any:
    """Ignores letter case, compatibility forms, the curl of quotes and the amount of white space."""
    regex, rules = _library().Regex, _library().normalizers
    return rules.Sequence(
        [
            rules.NFKC(),
            rules.Lowercase(),
            rules.Replace(regex("[\u2018\u2019]"), "'"),
            rules.Replace(regex("[\u201c\u201d]"), '"'),
            rules.Replace(regex(r"\s+"), " "),
            rules.Strip(),
        ]
    )


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _pieces(text: str) -> list[str]:
    """The library keeps hundreds of bytes for each token, so a long text goes in pieces, cut before line ends."""
    pieces = []
    start = 0
    while len(text) - start > _PIECE_CHARACTERS:
        limit = start + _PIECE_CHARACTERS
        last_line_end = text.rfind("\n", start + 1, limit)
        end = last_line_end if last_line_end >= 0 else limit
        pieces.append(text[start:end])
        start = end
    return [*pieces, text[start:]]
