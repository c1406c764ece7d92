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
    """How many rows it applies to, or 0 if it is about the input as a whole."""
    example: str = ""

    def as_warning(self) -> ResultWarning:
        return ResultWarning(reason=self.reason, message=self.message + self._rows_sentence())

    def _rows_sentence(self) -> str:
        if self.rows == 0:
            return ""
        if self.rows == 1:
            return f" One row has {self.example!r}." if self.example else " That is so in one row."
        if self.example:
            return f" That is so in {self.rows:,} rows, such as {self.example!r}."
        return f" That is so in {self.rows:,} rows."


class Findings:
    """A collection that merges findings with the same reason and message. It adds up their rows."""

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
            rows += earlier.rows
            example = earlier.example
        self._found[reason, message] = Finding(reason, message, rows, example[:80])

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(*finding)

    def warnings(self) -> list[ResultWarning]:
        """The findings as warnings. Those beyond the limit for their reason are counted in one last warning."""
        warnings = []
        counts: Counter[str] = Counter()
        for finding in self:
            counts[finding.reason] += 1
            if counts[finding.reason] <= MAX_WARNINGS_PER_REASON:
                warnings.append(finding.as_warning())
        for reason, count in counts.items():
            unlisted = count - MAX_WARNINGS_PER_REASON
            if unlisted > 0:
                warnings.append(ResultWarning(reason=reason, message=f"{unlisted:,} more like these are not listed."))
        return warnings
