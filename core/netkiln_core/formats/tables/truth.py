"""The spellings of true and false."""

from collections.abc import Iterable

_PAIRS = [
    *[("1", "0"), ("1.0", "0.0"), ("true", "false"), ("yes", "no")],
    *[("wahr", "falsch"), ("ja", "nein"), ("vrai", "faux"), ("oui", "non"), ("verdadero", "falso")],
]
_LETTER_PAIRS = [("y", "n"), ("t", "f")]
TRUE, FALSE = (frozenset(spellings) for spellings in zip(*_PAIRS, *_LETTER_PAIRS, strict=True))


def truth_spellings(values: Iterable[str]) -> tuple[str, str] | None:
    """The first spelling of true and of false among a column's values; None if it holds anything else."""
    values = list(values)
    lowered = {value.lower() for value in values}
    kinds_of_letters = sum(bool(lowered.intersection(pair)) for pair in _LETTER_PAIRS)
    if not values or not lowered <= TRUE | FALSE or kinds_of_letters > 1:  # N, T and Y together are codes.
        return None
    true = next((value for value in values if value.lower() in TRUE), "1")
    false = next((value for value in values if value.lower() in FALSE), "0")
    return true, false
