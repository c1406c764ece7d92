"""The spellings of true and false."""

from collections.abc import Iterable

_WORD_PAIRS = [
    ("1", "0"),
    ("1.0", "0.0"),
    ("true", "false"),
    ("yes", "no"),
    ("wahr", "falsch"),
    ("ja", "nein"),
    ("vrai", "faux"),
    ("oui", "non"),
    ("verdadero", "falso"),
]
_LETTER_PAIRS = [("y", "n"), ("t", "f")]
TRUE = frozenset(true for true, _ in _WORD_PAIRS + _LETTER_PAIRS)
FALSE = frozenset(false for _, false in _WORD_PAIRS + _LETTER_PAIRS)


def boolean_spellings(values: Iterable[str]) -> tuple[str, str] | None:
    """The first spelling of true and of false among a column's values; None if it holds anything else."""
    values = list(values)
    lowered = {value.lower() for value in values}
    if not values or not lowered <= TRUE | FALSE:
        return None
    letter_pairs_used = [pair for pair in _LETTER_PAIRS if lowered.intersection(pair)]
    if len(letter_pairs_used) > 1:  # A column with N, T and Y holds codes of some other kind.
        return None
    true = next((value for value in values if value.lower() in TRUE), "1")
    false = next((value for value in values if value.lower() in FALSE), "0")
    return true, false
