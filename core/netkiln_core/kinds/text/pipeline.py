"""From texts to rows of tokens."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from netkiln.errors import InvalidInput
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.kinds.base.inputs import Given, Inputs, Options, as_texts, check_decoded_size
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.runtime.vocabulary import Tokens

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table


class TextPipeline(Pipeline):
    piece_rows = 64  # Each piece is padded to its longest text, so large ones would waste work.

    def __init__(self, version: Version) -> None:
        super().__init__(version)
        [self.column] = self.columns

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self.manifest.vocabulary)

    def table_hints(self) -> ReadHints:
        return super().table_hints()._replace(text_column=self.column)

    def encode(self, given: Given, options: Options) -> Inputs:
        if len(given) == 1:
            [(name, texts)] = given
            if name in ("", "text_input", self.column):
                return self.encode_texts(as_texts(texts, self.column))
        return super().encode(given, options)

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        return self.encode_texts(table[self.column].to_pylist())

    def encode_texts(self, texts: Sequence[str]) -> Inputs:
        if not texts:
            raise InvalidInput("NO_INPUT", "The input has no texts.")
        window = self.manifest.spec.window
        check_decoded_size(len(texts), 8 * window, "texts")
        stripped = [text.strip() for text in texts]  # As a table's cells were in training.
        return Inputs(tokens=self._tokens.padded(stripped, window))

    def examples(self, rows: int) -> Inputs:
        return self.encode_texts(["a"] * rows)
