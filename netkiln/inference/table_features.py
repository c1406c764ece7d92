"""The inputs of models that were trained on a table. They come as one tensor for each column, or as a file."""

from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

from netkiln.data.column_names import match_name
from netkiln.data.documents import DocumentSource
from netkiln.data.sources import open_source
from netkiln.errors import InvalidInput, OverLimit
from netkiln.inference.features import FILE_INPUT, MAX_DECODED_BYTES, Features, Given, Inputs, as_texts
from netkiln.inference.vocabulary import Tokens
from netkiln.limits import MAX_MESSAGE_BYTES
from netkiln.v1.models_pb2 import Manifest

if TYPE_CHECKING:
    from netkiln.data.tables.table import Table

_QUICK_BYTES = 2000


def _document(given: Given) -> DocumentSource | None:
    if [(name, array.dtype.hasobject, array.shape) for name, array in given] != [(FILE_INPUT, True, (2,))]:
        return None
    name, content = given[0][1]
    name = name.decode(errors="replace") or "The table"
    with open_source(BytesIO(content), name, 4 * MAX_MESSAGE_BYTES) as source:
        if not isinstance(source, DocumentSource):
            raise InvalidInput("BAD_TABLE", f"{name} holds images or arrays, but the model takes a table.")
        return source


def _table(given: Given, manifest: Manifest, needed: Sequence[str]) -> "Table":
    from netkiln.data.tables.columns import aligned, from_arrays  # Arrow takes 40 MB, and plain texts need none.

    document = _document(given)
    table = document.table if document else from_arrays(given)
    if not len(table):
        raise InvalidInput("NO_INPUT", "The input has no rows.")
    return aligned(table, manifest, needed)


class TextFeatures(Features):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._manifest, self._tokens = manifest, Tokens(manifest.vocabulary)
        [self._column] = manifest.spec.inputs

    def is_slow(self, size_bytes: int, given: Given) -> bool:
        return size_bytes > _QUICK_BYTES or any(name == FILE_INPUT for name, _ in given)

    def prepare(self, given: Given, *, strict: bool = False) -> Inputs:
        if len(given) == 1 and given[0][0] in ("", self._column):
            return self.from_texts(as_texts(given[0][1], self._column))
        document = _document(given)
        if (
            document
            and document.format == "text"
            and document.name.lower().endswith(".txt")
            and "\t" not in document.text
        ):
            lines = [line for line in document.text.split("\n") if line.strip()]
            return self.from_texts(lines[bool(lines and match_name(lines[0], [self._column])) :])
        return self.from_texts(_table(given, self._manifest, [self._column])[self._column].to_pylist())

    def from_texts(self, texts: Sequence[str]) -> Inputs:
        if not texts:
            raise InvalidInput("NO_INPUT", "The input has no texts.")
        if len(texts) > (most := MAX_DECODED_BYTES // (8 * self._manifest.spec.window)):
            raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} texts a request at most.")
        return Inputs(tokens=self._tokens.padded(texts, self._manifest.spec.window))

    def examples(self, rows: int, other_sizes: int = 8) -> Inputs:
        return self.from_texts(["a"] * rows)


class SeriesFeatures(Features):
    """Rows of history go in, and one forecast for each series comes out."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._manifest = manifest

    def is_slow(self, size_bytes: int, given: Given) -> bool:
        return True

    def prepare(self, given: Given, *, strict: bool = False) -> Inputs:
        from netkiln.inference import series

        manifest, spec, format = self._manifest, self._manifest.spec, self._manifest.series
        windows, moments, names = [], [], []
        found = series.read_series(_table(given, manifest, series.columns_of(manifest)), manifest)
        if len(found) > (most := MAX_DECODED_BYTES // self.examples(1)["history"].nbytes):
            raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} series a request at most.")
        for one in found:
            last = int(one.steps[-1])
            windows.append(series.dense(one, last + 1 - spec.window, spec.window, format))
            for target, column in zip(spec.target, windows[-1].T, strict=False):
                if np.isnan(column).all():
                    which = f" of {one.name!r}" if one.name else ""
                    raise InvalidInput("NO_INPUT", f"The last {spec.window} steps{which} have no value for {target!r}.")
            moments.append([series.time_text(last + 1 + ahead, format) for ahead in range(spec.horizon)])
            names.append(one.name)
        inputs = Inputs(history=np.stack(windows))
        inputs.more_outputs = np.array(moments, object), np.array(names, object)
        return inputs

    def examples(self, rows: int, other_sizes: int = 8) -> Inputs:
        spec = self._manifest.spec
        width = len(spec.target) + len(spec.inputs) + 4 * len(self._manifest.series.periods)
        return Inputs(history=np.ones((rows, spec.window, width)))
