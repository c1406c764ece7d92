"""Learns the vocabulary of any model that reads or writes text."""

from collections.abc import Sequence
from typing import NamedTuple

from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Vocabulary
from netkiln_core.runtime.vocabulary import Tokens


class SubwordRule(NamedTuple):
    """How many subwords to learn, unless the spec says, and from what."""

    characters_per_subword: int
    """One subword is learnt for so many characters of training text."""
    least: int
    most: int
    normalises: bool
    """Whether letter case, and the forms of quotes and spaces, are ignored. Text that is to be written keeps them."""


class LearntVocabulary(NamedTuple):
    tokens: Tokens
    size_limit: int | None
    """The most subwords that it could have had, if they were learnt now."""


def learn_vocabulary(
    texts: Sequence[str], spec: TrainingSpec, rule: SubwordRule, earlier: Vocabulary | None, more_characters: str = " "
) -> LearntVocabulary:
    """A job that starts from an `earlier` version keeps its vocabulary, since the weights go with it.

    A vocabulary of characters has `more_characters` too. The space keeps it from being empty.
    """
    if earlier is not None:
        return LearntVocabulary(Tokens(earlier), None)
    if spec.tokens == "characters":
        return LearntVocabulary(Tokens.of_characters([*texts, more_characters]), None)
    by_amount_of_text = sum(map(len, texts)) // rule.characters_per_subword
    size = spec.vocabulary_size or min(max(by_amount_of_text, rule.least), rule.most)
    return LearntVocabulary(Tokens.of_subwords(texts, size, fold=rule.normalises), size)
