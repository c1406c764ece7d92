"""From texts to rows of tokens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from netkiln.errors import InvalidInput, OverLimit
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.column_pipeline import ColumnPipeline
from netkiln_core.kinds.base.pipeline import MAX_DECODED_BYTES, Given, Inputs, Options, as_texts
from netkiln_core.runtime.vocabulary import Tokens

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table


class TextPipeline(ColumnPipeline):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._tokens, [self._column] = Tokens(manifest.vocabulary), self.columns

    def encode(self, given: Given, options: Options) -> Inputs:
        if len(given) == 1 and given[0][0] in ("", "text_input", self._column):
            return self.encode_texts(as_texts(given[0][1], self._column))
        return super().encode(given, options)

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        return self.encode_texts(table[self._column].to_pylist())

    def encode_texts(self, texts: Sequence[str]) -> Inputs:
        if not texts:
            raise InvalidInput("NO_INPUT", "The input has no texts.")
        if len(texts) > (most := MAX_DECODED_BYTES // (8 * self._manifest.spec.window)):
            raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} texts a request at most.")
        texts = [text.strip() for text in texts]  # As a table's cells were in training.
        return Inputs(tokens=self._tokens.padded(texts, self._manifest.spec.window))

    def examples(self, rows: int, other_sizes: int = 8) -> Inputs:
        return self.encode_texts(["a"] * rows)
