"""The rows that a sequence model trains on: each one's input as steps, and its text as tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from netkiln.errors import InvalidInput
from netkiln.files.splits import TRAINING
from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.sequences.media_rows import media_rows
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_workers.recipes.sequences.media_files import decode_files
from netkiln_workers.recipes.source_table import record_table, target_roles, with_learnt_readings
from netkiln_workers.recipes.vocabularies import SubwordRule, learn_vocabulary
from netkiln_workers.training.problem import TrainingContext

MAX_TARGET_TOKENS = 512
_DEFAULT_SOURCE_TOKENS = 128
_SOURCE_SUBWORDS = SubwordRule(characters_per_subword=1200, least=500, most=16_000, normalises=True)
_TARGET_SUBWORDS = _SOURCE_SUBWORDS._replace(normalises=False)


class Sources(NamedTuple):
    table: Table
    """The rows whose input can be used."""
    steps: list[Array]
    """Each row's input."""
    manifest: Manifest
    """With what is needed to encode other inputs alike."""
    spec: TrainingSpec


def read_sources(context: TrainingContext, spec: TrainingSpec) -> Sources:
    sources = _media_sources(context, spec) if context.data.is_folder else _text_sources(context, spec)
    if not spec.target:  # The labels are the names of class folders.
        return sources
    table = with_learnt_readings(context, sources.table, target_roles(spec) if spec.task == "classify" else {})
    record_table(context, table, sources.manifest)
    return sources._replace(table=table)


def _media_sources(context: TrainingContext, spec: TrainingSpec) -> Sources:
    manifest = Manifest()
    if earlier := context.earlier:
        manifest = Manifest(medium=earlier.medium, sample_rate=earlier.sample_rate, spec=earlier.spec)
        if earlier.medium != "audio":
            manifest.frame.CopyFrom(earlier.frame)
    with media_rows(context.data, TRAINING, from_table=bool(spec.target)) as rows:
        steps_by_row = decode_files(context.attempt, rows, spec, manifest)
    usable = sorted(steps_by_row)
    table = replace(rows.table, columns=[column.take(usable) for column in rows.table.columns])
    spec = spec.with_defaults(window=manifest.spec.window or None)
    return Sources(table, [steps_by_row[row] for row in usable], manifest, spec)


def _text_sources(context: TrainingContext, spec: TrainingSpec) -> Sources:
    table = context.data.table()
    spec = spec.with_defaults(window=_DEFAULT_SOURCE_TOKENS)
    texts = table[spec.inputs[0]].to_pylist()
    tokens, _ = learn_vocabulary(texts, spec, _SOURCE_SUBWORDS, context.earlier.vocabulary if context.earlier else None)
    only_padding = np.zeros(1, np.int64)
    steps = [row[: spec.window] if len(row) else only_padding for row in tokens.encode_each(texts)]
    return Sources(table, steps, Manifest(vocabulary=tokens.vocabulary), spec)


class TargetTexts(NamedTuple):
    vocabulary: Tokens
    rows: list[int]
    """Those whose text can be learnt."""
    tokens: list[Array]
    """For each of those rows, with the end token last."""


def read_target_texts(context: TrainingContext, spec: TrainingSpec, table: Table) -> TargetTexts:
    [target] = spec.target
    # Each text gets a space before it, so that its first word is spelt like any other.
    texts = [f" {text}" if text else "" for text in table[target].to_pylist()]
    earlier = context.earlier.target_vocabulary if context.earlier else None
    vocabulary, _ = learn_vocabulary(texts, spec, _TARGET_SUBWORDS, earlier)
    encoded = vocabulary.encode_each(texts)
    rows = [row for row, tokens in enumerate(encoded) if 0 < len(tokens) < MAX_TARGET_TOKENS]
    problem = f"have no {target!r}, or one of over {MAX_TARGET_TOKENS} tokens"
    if not rows:
        raise InvalidInput("LABELS_MISSING", f"All rows {problem}.")
    if len(rows) < len(texts):
        context.attempt.warn("ROWS_LEFT_OUT", f"{len(texts) - len(rows):,} rows {problem}, and are left out.")
    end_token = len(vocabulary)
    return TargetTexts(vocabulary, rows, [np.append(encoded[row], end_token) for row in rows])


class RaggedRows:
    """Rows of any length, held end to end on the device."""

    def __init__(self, rows: Sequence[Array], device: torch.device) -> None:
        self._steps = torch.from_numpy(np.concatenate(rows)).to(device)
        self._lengths = torch.tensor([len(row) for row in rows], device=device)
        self._starts = self._lengths.cumsum(0) - self._lengths

    def padded(self, rows: Tensor, length: int) -> Tensor:
        """[rows, length, ...], with 0 after each row's end. Pixels that are bytes go up by one, as in serving."""
        places = torch.arange(length, device=rows.device)
        steps = self._steps[(self._starts[rows, None] + places).clamp(max=len(self._steps) - 1)]
        if steps.dtype == torch.uint8:
            steps = steps.float() + 1
        is_inside = places < self._lengths[rows, None]
        return steps * is_inside.view(len(rows), length, *[1] * (steps.ndim - 2))
