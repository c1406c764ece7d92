"""The data that a job names. Submission sees only its stored description, and a worker can read it too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeVar

from netkiln.errors import InvalidInput
from netkiln.files.documents import DocumentSource
from netkiln.files.sources import Source, open_source
from netkiln.v1.datasets_pb2 import Dataset, Part
from netkiln.v1.models_pb2 import ImageFormat
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.formats.selection import Loaded, Selection
from netkiln_core.formats.tables.hints import NO_HINTS, ReadHints

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

T = TypeVar("T")


@dataclass(frozen=True)
class DescribedData:
    dataset: Dataset
    labels: Dataset | None = None
    """A file of labels for the data set's rows."""
    split: str = ""
    """The part of the data set that the job asks for by name."""

    @property
    def first_part(self) -> Part:
        return self.dataset.parts[0]

    @property
    def is_document(self) -> bool:
        """Whether it is plain text or a table, and not arrays or media files."""
        return self.first_part.element_type == "cell"

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder or an archive of media files."""
        return self.dataset.format == "image-folders"

    def selection(self, split_roles: Sequence[str], unlabelled: bool = False) -> Selection:
        """Its arrays or class folders. Unless `split` is set, the part is the first with one of `split_roles`."""
        return Selection.of(self.dataset, self.labels, self.split, split_roles, unlabelled)

    def check_lone_document(self) -> None:
        if self.labels or self.split:
            raise InvalidInput(
                "BAD_DATA", f"{self.dataset.name} is text or a table, which takes no labels file and no split."
            )


class RunningJob(Protocol):
    """What the code that reads data needs of the job that it works for."""

    def tick(self) -> None:
        """Shows that work goes on. It raises if the job should stop."""

    def report(self, detail: str) -> None: ...

    def warn(self, reason: str, message: str) -> None: ...

    def warn_of(self, warnings: Iterable[ResultWarning]) -> None: ...

    def with_retries(self, call: Callable[[], T]) -> T:
        """Waits out a database outage."""


@dataclass(frozen=True, kw_only=True)
class JobData(DescribedData):
    job: RunningJob
    open_dataset: Callable[[str], BinaryIO]
    """Opens a stored data set by its id."""
    max_bytes: int
    """The most that a compressed file may unpack to."""

    @contextmanager
    def source(self) -> Iterator[Source]:
        dataset = self.dataset
        file = self.job.with_retries(lambda: self.open_dataset(dataset.id))
        with file, open_source(file, dataset.name, self.max_bytes, dataset.encoding) as source:
            yield source

    def document(self) -> DocumentSource:
        with self.source() as source:
            assert isinstance(source, DocumentSource)
            return source.loaded()

    def table(self, hints: ReadHints = NO_HINTS) -> "Table":
        from netkiln_core.formats.tables.documents import read_table  # It imports Arrow, which takes 40 MB.

        return read_table(self.document(), hints)

    def arrays(self, selection: Selection) -> Loaded:
        return self.job.with_retries(lambda: selection.load_array(self.open_dataset, self.max_bytes))

    def images(self, selection: Selection, format: ImageFormat) -> Loaded:
        return self.job.with_retries(
            lambda: selection.load_images(self.open_dataset, format, self.max_bytes, self.job.tick)
        )
