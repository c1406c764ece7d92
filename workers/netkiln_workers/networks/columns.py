"""Embeds a table's encoded row as the input of a dense network.

An encoded row holds the numbers first, with NaN where one is missing, and then the codes of categories and of words.
Code 0 is a missing or unknown value. Every module here also works with a leading axis for a stack's members.
"""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import InputColumn
from netkiln_core.kinds.table.encoding import width

# A category with more values than this gets a learnt embedding, if the numbers do too.
_MAX_ONE_HOT_VALUES = 50
_EMBEDDING_SIZES = {"category": 16, "text": 64}
# Each number's embedding has the first size, or less if all of them together would be much wider than the second.
_NUMBER_EMBEDDING_SIZE = 12
_NUMBER_EMBEDDINGS_WIDTH = 384
# Statistics are taken from a sample of at most this many rows.
_SAMPLE_ROWS = 100_000


class _ImputeAndScale(nn.Module):
    """Replaces a missing number by its column's centre and, with `standardise`, centres and scales each column.

    This is done in float64, since float32 cannot tell nearby Unix times apart.
    """

    def __init__(self, values: Array, standardise: bool, robust: bool) -> None:
        super().__init__()
        is_empty_column = np.isnan(values).all(axis=0)
        values = np.where(is_empty_column, 0, values)
        centre = np.nanmean(values, axis=0)
        scale = np.nanstd(values, axis=0)
        if robust:  # From quantiles, so that one outlier does not squeeze all the other values together.
            low, centre, high = np.nanquantile(values, [0.05, 0.5, 0.95], axis=0)
            scale = np.where(high > low, (high - low) / 3, scale)
        # A column that was constant in training carries no information, so an infinite scale makes it 0.
        scale = np.where(scale > 1e-12 * np.abs(centre), scale, np.inf)
        # `centre` fills the gaps. Then `origin` is subtracted, and the result is multiplied by `gain`.
        self.centre = nn.Buffer(torch.from_numpy(centre))
        self.origin = nn.Buffer(torch.from_numpy(centre.copy() if standardise else np.zeros_like(centre)))
        self.gain = nn.Buffer(torch.from_numpy(1 / scale if standardise else np.ones_like(scale)))

    def forward(self, values: Tensor, is_missing: Tensor) -> Tensor:
        imputed = torch.where(is_missing, self.centre, values)
        scaled = (imputed - self.origin) * self.gain
        return scaled.clamp(-1e15, 1e15).float()  # Even the square of this limit is finite in float32.


class _PiecewiseLinearEmbedding(nn.Module):
    """Gives each number a learnt vector that is linear between its quantiles (Gorishniy and others, 2022).

    That lets the network's response to a number bend sharply.
    """

    def __init__(self, values: Tensor, bins: int, size: int) -> None:
        super().__init__()
        columns = values.shape[1]
        left_edges = torch.zeros(columns, 1, bins)
        inverse_widths = torch.zeros(columns, 1, bins)
        for number, column in enumerate(values.T.numpy()):
            edges = _bin_edges(column, bins)
            used_bins = len(edges) - 1
            left_edges[number, 0, :used_bins] = torch.from_numpy(edges[:-1])
            inverse_widths[number, 0, :used_bins] = torch.from_numpy(1 / np.diff(edges).clip(1e-20))
        self.left = nn.Buffer(left_edges)
        self.gain = nn.Buffer(inverse_widths)
        self.weight = nn.Parameter(torch.randn(columns, bins, size) * 0.5 / bins**0.5)
        # With many bins each has few rows to learn from, so the weights are scaled up to make them learn faster.
        self.weight_scale = max(1, (bins / 14) ** 0.5)

    def forward(self, values: Tensor) -> Tensor:
        """From [rows, columns] to [rows, columns * size]."""
        by_column = values.transpose(-1, -2)[..., None]
        # [columns, rows, bins]: -0.5 for a bin above the value, 0.5 for one below it, and linear within its own bin.
        encoding = ((by_column - self.left) * self.gain - 0.5).clamp(-0.5, 0.5)
        vectors = encoding @ (self.weight * self.weight_scale)
        return vectors.transpose(-2, -3).flatten(-2)


def _bin_edges(column: Array, bins: int) -> Array:
    """The edges of at most `bins` bins."""
    distinct = np.unique(column)
    if len(distinct) <= bins + 1:
        return distinct
    # Quantiles of the rows alone would put most edges on one very common value, so the distinct values are mixed in.
    mixed = np.concatenate([distinct, column[: 4 * len(distinct)]])
    return np.unique(np.quantile(mixed, np.linspace(0, 1, bins + 1), method="nearest"))


class _CodeEmbedding(nn.Module):
    """A learnt vector for each code of one column. A text is a bag of words, whose vectors are added up."""

    def __init__(self, codes: int, size: int, is_text: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(codes, size) * 0.02)
        self.is_text = is_text

    def forward(self, codes: Tensor) -> Tensor:
        """From [rows, codes in a cell] to [rows, size]."""
        code_count, size = self.weight.shape[-2:]
        is_word = (codes > 0)[..., None].float()
        if self.weight.ndim == 3:  # In a stack, the members' tables are looked up as one long table.
            members = torch.arange(len(self.weight), device=codes.device)
            codes = codes + members[:, None, None] * code_count
        vectors = nn.functional.embedding(codes, self.weight.view(-1, size))
        if not self.is_text:
            return vectors.sum(-2)
        return (vectors * is_word).sum(-2) / (is_word.sum(-2) + 1).sqrt()


class _OneHot(nn.Module):
    """One-hot encodes several columns at once. Code 0 sets no output."""

    def __init__(self, value_counts: dict[int, int]) -> None:
        """`value_counts` maps each column's position in the row to its number of values."""
        super().__init__()
        # For each output: the position in the row that it looks at, and the code that sets it.
        positions = [position for position, count in value_counts.items() for _ in range(count)]
        codes = [code for count in value_counts.values() for code in range(1, count + 1)]
        self.places = nn.Buffer(torch.tensor(positions, dtype=torch.int64), persistent=False)
        self.codes = nn.Buffer(torch.tensor(codes, dtype=torch.float32), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows.index_select(-1, self.places) == self.codes).float()


class RowEmbedding(nn.Module):
    """Maps encoded rows to vectors of `width` features.

    With `bins` of 0, this is the textbook's coding: standardised numbers and one-hot categories. With more, each number
    also gets a piecewise-linear embedding, and each category of many values gets a learnt one.
    """

    def __init__(self, columns: Sequence[InputColumn], rows: Array, bins: int, standardise: bool) -> None:
        super().__init__()
        numeric_columns = [column for column in columns if column.role in ("number", "date")]
        has_gaps = [column.has_gaps for column in numeric_columns for _ in range(width(column))]
        self.number_count = len(has_gaps)
        sample_rows = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS]
        numbers = rows[sample_rows, : self.number_count]
        embeds_numbers = bins > 0 and self.number_count > 0

        self.plain = _ImputeAndScale(numbers, standardise, robust=embeds_numbers)
        self.clips_softly = bins > 0 and standardise
        # `gappy` holds the positions of the numbers that had gaps in training. Each gets a missing-value indicator.
        self.gappy = nn.Buffer(torch.tensor(np.flatnonzero(has_gaps), dtype=torch.int64))
        self.width = self.number_count + len(self.gappy)

        self.binned: _PiecewiseLinearEmbedding | None = None
        if embeds_numbers:
            size = min(_NUMBER_EMBEDDING_SIZE, math.ceil(_NUMBER_EMBEDDINGS_WIDTH / self.number_count))
            sample = torch.from_numpy(numbers)
            self.binned = _PiecewiseLinearEmbedding(self.plain(sample, sample.isnan()), bins, size)
            self.width += self.number_count * size

        # `vectors` holds the embedding of each text and large category, and `spans` says where in the row it reads.
        self.vectors = nn.ModuleList()
        self.spans: list[slice] = []
        one_hot_counts: dict[int, int] = {}
        start = 0
        for column in columns:
            end = start + width(column)
            is_text = column.role == "text"
            if is_text or (bins and len(column.values) > _MAX_ONE_HOT_VALUES):
                self.vectors.append(_CodeEmbedding(len(column.values) + 1, _EMBEDDING_SIZES[column.role], is_text))
                self.spans.append(slice(start, end))
                self.width += _EMBEDDING_SIZES[column.role]
            elif column.values:
                one_hot_counts[end - 1] = len(column.values)
                self.width += len(column.values)
            start = end
        self.one_hot = _OneHot(one_hot_counts) if one_hot_counts else None

    def reinitialised(self) -> "RowEmbedding":
        """A copy with the same statistics of the data, and new random weights of the same scale."""
        copy = deepcopy(self)
        for weights in copy.parameters():
            root_mean_square = float(weights.data.square().mean().sqrt())
            weights.data.normal_(0, root_mean_square)
        return copy

    def forward(self, rows: Tensor) -> Tensor:
        rows_fp32 = rows.float()
        features = []
        if self.number_count:
            is_missing = rows_fp32[..., : self.number_count].isnan()
            numbers = self.plain(rows[..., : self.number_count], is_missing)
            if self.clips_softly:  # Small values pass almost unchanged, and outliers approach -4 or 4.
                features.append(numbers / (1 + (numbers / 4) ** 2).sqrt())
            else:
                features.append(numbers)
            if len(self.gappy):
                features.append(is_missing.float().index_select(-1, self.gappy))
            if self.binned:
                features.append(self.binned(numbers))
        if self.one_hot:
            features.append(self.one_hot(rows_fp32))
        for embedding, span in zip(self.vectors, self.spans, strict=True):
            features.append(embedding(rows_fp32[..., span].long()))
        if not features:  # No column has any value, so the vectors are empty.
            features.append(rows_fp32[..., :0])
        return torch.cat([feature.float() for feature in features], dim=-1)
