"""What turns a table's row of numbers and codes into a dense network's input."""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import InputColumn
from netkiln_core.kinds.table.encoding import width

_MAX_ONE_HOT = 50
_VECTOR_WIDTHS = {"category": 16, "text": 64}
_SAMPLE_ROWS = 100_000


class _Plain(nn.Module):
    """Centred in float64, since float32 cannot tell Unix times apart. A missing value becomes the centre."""

    def __init__(self, values: Array, standardise: bool, robust: bool) -> None:
        super().__init__()
        known = np.where(np.isnan(values).all(axis=0), 0, values)
        centre, spread = np.nanmean(known, axis=0), np.nanstd(known, axis=0)
        if robust:  # One wild value should not squeeze all the others together.
            low, centre, high = np.nanquantile(known, [0.05, 0.5, 0.95], axis=0)
            spread = np.where(high > low, (high - low) / 3, spread)
        spread = np.where(spread > 1e-12 * np.abs(centre), spread, np.inf)  # What never varied says nothing.
        self.centre = nn.Buffer(torch.from_numpy(centre))
        self.origin = nn.Buffer(torch.from_numpy(centre * standardise))
        self.gain = nn.Buffer(torch.from_numpy(1 / spread if standardise else np.ones_like(spread)))

    def forward(self, values: Tensor, missing: Tensor) -> Tensor:
        return ((torch.where(missing, self.centre, values) - self.origin) * self.gain).clamp(-1e15, 1e15).float()


class _Binned(nn.Module):
    """Each number's vector is linear between its quantiles (Gorishniy and others, 2022), so it can bend sharply."""

    def __init__(self, values: Tensor, bins: int, size: int) -> None:
        super().__init__()
        columns = values.shape[1]
        left, gain = torch.zeros(columns, 1, bins), torch.zeros(columns, 1, bins)
        for number, column in enumerate(values.T.numpy()):
            edges = np.unique(column)
            if len(edges) > bins + 1:  # Among both rows and distinct values, or a common one would take most bins.
                shares = np.linspace(0, 1, bins + 1)
                edges = np.unique(np.quantile(np.r_[edges, column[: 4 * len(edges)]], shares, method="nearest"))
            left[number, 0, : len(edges) - 1] = torch.from_numpy(edges[:-1])
            gain[number, 0, : len(edges) - 1] = torch.from_numpy(1 / np.diff(edges).clip(1e-20))
        self.left, self.gain = nn.Buffer(left), nn.Buffer(gain)
        self.weight = nn.Parameter(torch.randn(columns, bins, size) * 0.5 / bins**0.5)
        self.scale = max(1, (bins / 14) ** 0.5)  # A narrow bin has few rows to learn from, so it must learn faster.

    def forward(self, values: Tensor) -> Tensor:
        passed = ((values.transpose(-1, -2)[..., None] - self.left) * self.gain - 0.5).clamp(-0.5, 0.5)
        return (passed @ (self.weight * self.scale)).transpose(-2, -3).flatten(-2)


class _Vectors(nn.Module):
    """A learnt vector for each code. Those of a text's words are added up."""

    def __init__(self, codes: int, size: int, is_text: bool) -> None:
        super().__init__()
        self.weight, self.is_text = nn.Parameter(torch.randn(codes, size) * 0.02), is_text

    def forward(self, codes: Tensor) -> Tensor:
        count, size = self.weight.shape[-2:]
        used = (codes > 0)[..., None].float()
        if self.weight.ndim == 3:
            codes = codes + torch.arange(len(self.weight), device=codes.device)[:, None, None] * count
        vectors = nn.functional.embedding(codes, self.weight.view(-1, size))
        return (vectors * used).sum(-2) / (used.sum(-2) + 1).sqrt() if self.is_text else vectors.sum(-2)


class _OneHot(nn.Module):
    """For several columns at once. Code 0 sets nothing."""

    def __init__(self, places: Sequence[int], counts: Sequence[int]) -> None:
        super().__init__()
        self.places = nn.Buffer(torch.from_numpy(np.repeat(places, counts).astype(np.int64)), persistent=False)
        codes = [code for count in counts for code in range(1, count + 1)]
        self.codes = nn.Buffer(torch.tensor(codes, dtype=torch.float32), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows.index_select(-1, self.places) == self.codes).float()


class RowEmbedding(nn.Module):
    """With `bins` of 0, this is the textbook's coding: standardised numbers and one-hot categories."""

    def __init__(self, columns: Sequence[InputColumn], rows: Array, bins: int, standardise: bool) -> None:
        super().__init__()
        gappy = [one.has_gaps for one in columns if one.role in ("number", "date") for _ in range(width(one))]
        self.numbers = len(gappy)
        values = rows[np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS], : self.numbers]
        self.plain = _Plain(values, standardise, robust=bool(bins and self.numbers))
        self.gappy = nn.Buffer(torch.tensor([n for n in range(self.numbers) if gappy[n]], dtype=torch.int64))
        size = min(12, math.ceil(384 / max(self.numbers, 1))) if bins else 0
        sample = torch.from_numpy(values)
        self.binned = _Binned(self.plain(sample, sample.isnan()), bins, size) if size and self.numbers else None
        self.vectors, self.spans, small = nn.ModuleList(), [], {}
        self.width = self.numbers * (1 + size) + len(self.gappy)
        for column, end in zip(columns, np.cumsum([width(one) for one in columns]).tolist(), strict=True):
            if column.role == "text" or (bins and len(column.values) > _MAX_ONE_HOT):
                self.vectors.append(
                    _Vectors(len(column.values) + 1, _VECTOR_WIDTHS[column.role], column.role == "text")
                )
                self.spans.append(slice(end - width(column), end))
                self.width += _VECTOR_WIDTHS[column.role]
            elif column.values:
                small[end - 1] = len(column.values)
        self.one_hot = _OneHot(list(small), list(small.values())) if small else None
        self.width += sum(small.values())
        self.softened = bool(bins) and standardise

    def anew(self) -> "RowEmbedding":
        """A copy with other initial weights."""
        copy = deepcopy(self)
        for weights in copy.parameters():
            weights.data.normal_(0, float(weights.data.square().mean().sqrt()))
        return copy

    def forward(self, rows: Tensor) -> Tensor:
        parts, single = [], rows.float()
        if self.numbers:
            missing = single[..., : self.numbers].isnan()
            plain = self.plain(rows[..., : self.numbers], missing)
            parts.append(plain / (1 + (plain / 4) ** 2).sqrt() if self.softened else plain)
            parts += [missing.float().index_select(-1, self.gappy)] if len(self.gappy) else []
            parts += [self.binned(plain)] if self.binned else []
        parts += [self.one_hot(single)] if self.one_hot else []
        parts += [vectors(single[..., span].long()) for vectors, span in zip(self.vectors, self.spans, strict=True)]
        return torch.cat([part.float() for part in parts] or [single[..., :0]], dim=-1)
