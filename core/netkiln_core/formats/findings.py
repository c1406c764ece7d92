"""Collects what users should be warned of, so that a thousand odd cells make one warning."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netkiln.v1.warnings_pb2 import ResultWarning

MAX_WARNINGS_PER_REASON = 20


class Finding(NamedTuple):
    reason: str
    message: str
    rows: int = 0
    """How many rows it is true of. 0 if it is about the whole input."""
    example: str = ""

    def as_warning(self) -> ResultWarning:
        message = self.message
        if self.rows == 1:
            message += f" One row has {self.example!r}." if self.example else " That is so in one row."
        elif self.rows:
            message += f" That is so in {self.rows:,} rows" + (f", such as {self.example!r}." if self.example else ".")
        return ResultWarning(reason=self.reason, message=message)


class Findings:
    """Findings with the same reason and message are one, whose rows add up."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._found: dict[tuple[str, str], Finding] = {}
        self.extend(findings)

    @classmethod
    def from_warnings(cls, warnings: Iterable[ResultWarning]) -> "Findings":
        return cls(Finding(warning.reason, warning.message) for warning in warnings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._found.values())

    def __len__(self) -> int:
        return len(self._found)

    def add(self, reason: str, message: str, rows: int = 0, example: str = "") -> None:
        if earlier := self._found.get((reason, message)):
            rows, example = earlier.rows + rows, earlier.example
        self._found[reason, message] = Finding(reason, message, rows, example[:80])

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(*finding)

    def warnings(self) -> list[ResultWarning]:
        warnings, counts = [], Counter[str]()
        for finding in self:
            counts[finding.reason] += 1
            if counts[finding.reason] <= MAX_WARNINGS_PER_REASON:
                warnings.append(finding.as_warning())
        for reason, count in counts.items():
            if (unlisted := count - MAX_WARNINGS_PER_REASON) > 0:
                warnings.append(ResultWarning(reason=reason, message=f"{unlisted:,} more like these are not listed."))
        return warnings
