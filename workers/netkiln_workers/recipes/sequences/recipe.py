"""Writing a text for each text, sound, image or video; and classifying the last three."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.errors import InvalidInput, listing
from netkiln.files.splits import TRAINING
from netkiln.protocol.tensors import Array
from netkiln.protocol.version_files import DECODER_FILE, GRAPH_FILE
from netkiln.specs import Cnn, Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.sequences.media import padded, step_shape
from netkiln_core.kinds.sequences.media_rows import media_rows
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_core.sizing.costs import Cost, cost, recurrent_cost, total
from netkiln_workers.networks import transducer as parts
from netkiln_workers.networks.rnn import state_shape
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.sequences.media_files import decoded
from netkiln_workers.recipes.source_table import record_table, with_learnt_readings
from netkiln_workers.recipes.step_export import StepModel, step_signature
from netkiln_workers.tasks import Task
from netkiln_workers.tasks.transduce import Transduce
from netkiln_workers.training.batches import Batch, RowBatches, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import check_memory
from netkiln_workers.training.export import Signature, export
from netkiln_workers.training.problem import Problem, TrainingContext

MAX_TARGET_TOKENS = 512
_WORK = 12  # Times the usual budget, since a decoder has much more to learn than a classifier.


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    table, sources, manifest, spec = _read(context, spec)
    writes, device = spec.task == "transduce", context.device
    task: Task
    if writes:
        texts = table[spec.target[0]].to_pylist()
        sources, tokens, wanted = _with_texts(context, spec, sources, texts, manifest)
        groups, outputs = np.zeros(len(sources), np.int64), len(tokens) + 1
    else:
        labels, known = target_columns.training_targets(context.attempt, table, spec)
        sources, groups = [one for one, flag in zip(sources, known, strict=True) if flag], target_columns.strata(labels)
        wanted, outputs = list(groups[:, None]), target_columns.output_count(labels)
    lengths = np.array([list(map(len, sources)), list(map(len, wanted))]).T
    spec, size = _resolved(spec, manifest, lengths, outputs, context)
    network, split = spec.network, split_rows(groups, spec.validation_fraction or 0, spec.seed)
    assert isinstance(network, Rnn)
    check_memory(spec, size, sum(one.nbytes for one in sources), device)
    manifest.inputs.add(name=manifest.medium or "text_input", datatype="BYTES", shape=[-1])
    if writes:
        task = Transduce([*tokens.spellings, b""], spec.label_smoothing or 0)
        manifest.outputs.add(name="text_output", datatype="BYTES", shape=[-1])
        manifest.state_shape.extend(state_shape(network))
        manifest.max_tokens = int(2 * lengths[:, 1].max() + 8)
    else:
        task = target_columns.task_for(labels, split[0], spec, manifest)
    held = [_Ragged(one, device.torch) for one in (sources, wanted)]

    def build() -> nn.Module:
        encoder = parts.Encoder(_front(network, manifest, device.is_gpu), network)
        return (
            parts.Transducer(encoder, parts.Decoder(network, outputs))
            if writes
            else parts.Recogniser(encoder, network, outputs)
        )

    def fetch(rows: Tensor, steps: int, words: int) -> Batch:
        source, targets = held[0].padded(rows, steps), held[1].padded(rows, words)
        if not writes:
            return source, targets[:, 0]
        return parts.TeacherForcedInputs(source, nn.functional.pad(targets[:, :-1], (1, 0), value=outputs - 1)), targets

    what = f"{listing(spec.target) or 'labels'} from {manifest.medium or 'the text'}"
    return Problem(
        spec,
        build,
        task,
        RowBatches(fetch, split, spec, device.torch, lengths=lengths),
        manifest,
        _signature(sources, manifest, "memory" if writes else "probabilities"),
        f"{what}; {len(split[0]):,} training and {len(split[1]):,} validation rows from {table.name}",
        served=lambda trained: trained.get_submodule("encoder") if writes else None,
        files=lambda trained: _decoder_file(trained, np.concatenate(wanted), manifest) if writes else {},
    )


def _read(context: TrainingContext, spec: TrainingSpec) -> tuple[Table, list[Array], Manifest, TrainingSpec]:
    """The rows that can be used, and each one's input as steps."""
    attempt, data, _, earlier = context
    manifest = Manifest()
    if data.is_folder:
        if earlier:
            manifest = Manifest(
                medium=earlier.medium, frame=earlier.frame, sample_rate=earlier.sample_rate, spec=earlier.spec
            )
        with media_rows(data, TRAINING, bool(spec.target)) as rows:
            found, table = decoded(attempt, rows, spec, manifest), rows.table
        kept, spec = sorted(found), spec.filled(window=manifest.spec.window or None)
        table = replace(table, columns=[one.take(kept) for one in table.columns])
        sources = [found[row] for row in kept]
    else:
        table, spec = data.table(), spec.filled(window=128)
        texts = table[spec.inputs[0]].to_pylist()
        tokens = Tokens(earlier.vocabulary) if earlier else _vocabulary(texts, spec, fold=True)
        sources = [one[: spec.window] if len(one) else np.zeros(1, np.int64) for one in tokens.encode_each(texts)]
        manifest.vocabulary.CopyFrom(tokens.vocabulary)
    if spec.target:
        table = with_learnt_readings(context, table, spec, {})
        record_table(context, table, manifest)
    return table, sources, manifest, spec


def _vocabulary(texts: Sequence[str], spec: TrainingSpec, fold: bool) -> Tokens:
    if spec.tokens == "characters":
        return Tokens.of_characters([*texts, " "])
    size = spec.vocabulary_size or int(np.clip(sum(map(len, texts)) // 1200, 500, 16_000))
    return Tokens.of_subwords(texts, size, fold=fold)


def _with_texts(
    context: TrainingContext, spec: TrainingSpec, sources: list[Array], texts: list[str], manifest: Manifest
) -> tuple[list[Array], Tokens, list[Array]]:
    """A text gets a space before it, so that its first word is spelt like any other, and the end token after."""
    texts = [f" {text}" if text else "" for text in texts]
    tokens = Tokens(context.earlier.target_vocabulary) if context.earlier else _vocabulary(texts, spec, fold=False)
    manifest.target_vocabulary.CopyFrom(tokens.vocabulary)
    encoded = tokens.encode_each(texts)
    kept = [row for row, one in enumerate(encoded) if 0 < len(one) < MAX_TARGET_TOKENS]
    problem = f"have no {spec.target[0]!r}, or one of over {MAX_TARGET_TOKENS} tokens"
    if not kept:
        raise InvalidInput("LABELS_MISSING", f"All rows {problem}.")
    if len(kept) < len(texts):
        context.attempt.warn("ROWS_LEFT_OUT", f"{len(texts) - len(kept):,} rows {problem}, and are left out.")
    return [sources[row] for row in kept], tokens, [np.append(encoded[row], len(tokens)) for row in kept]


class _Ragged:
    """Rows of any length, end to end on the device."""

    def __init__(self, rows: Sequence[Array], device: torch.device) -> None:
        self._steps, self._lengths = (
            torch.from_numpy(np.concatenate(rows)).to(device),
            torch.tensor(list(map(len, rows)), device=device),
        )
        self._starts = self._lengths.cumsum(0) - self._lengths

    def padded(self, rows: Tensor, steps: int) -> Tensor:
        places = torch.arange(steps, device=rows.device)
        found = self._steps[(self._starts[rows, None] + places).clamp(max=len(self._steps) - 1)]
        inside = (places < self._lengths[rows, None]).view(len(rows), steps, *[1] * (found.ndim - 2))
        return (found.float() + 1 if found.dtype == torch.uint8 else found) * inside


def _cnn(manifest: Manifest, on_gpu: bool) -> Cnn:
    stages = max(3, int(math.log2(max(min(manifest.frame.height, manifest.frame.width), 3) / 3)))
    return Cnn(channels=tuple(32 * (1 + on_gpu) * width for width in (1, 1, 2, 4, *[8] * stages)[:stages]))


def _front(network: Rnn, manifest: Manifest, on_gpu: bool) -> Any:
    width = network.embedding or 0
    if not manifest.medium:
        return parts.TokenFrontEnd(len(Tokens(manifest.vocabulary)), width)
    if manifest.medium == "audio":
        return parts.AudioFrontEnd(*step_shape(manifest), width)  # type: ignore[call-arg]
    return parts.ImageFrontEnd(_cnn(manifest, on_gpu), step_shape(manifest), width, manifest.medium == "video")


def _resolved(
    spec: TrainingSpec, manifest: Manifest, lengths: Array, outputs: int, context: TrainingContext
) -> tuple[TrainingSpec, Cost]:
    network, (steps, words), on_gpu = (
        spec.network or Rnn(),
        lengths.mean(axis=0).round().astype(int).tolist(),
        context.device.is_gpu,
    )
    assert isinstance(network, Rnn)
    hidden = (512 if on_gpu else 256) if outputs > 1000 else 128
    network = network.filled(
        hidden=hidden, layers=2, embedding=hidden // 2 if outputs > 1000 else hidden, bidirectional=True
    )
    hidden, width = (network.hidden or 0) + (network.hidden or 0) % 2, network.embedding or 0
    network = network.but(hidden=hidden)
    writing = recurrent_cost(network.but(bidirectional=False), width, words)
    size = total(writing, Cost(outputs * (hidden + width), words * hidden * (outputs + 3 * hidden), words * outputs))
    if manifest.HasField("frame"):
        size = total(size, Cost(*(steps * one for one in cost(_cnn(manifest, on_gpu), step_shape(manifest), width))))
    else:
        size = total(size, recurrent_cost(network.but(hidden=hidden // 2, layers=1), width, steps))
    spec = spec.filled(clip_norm=1.0, label_smoothing=0.1, validation_fraction=min(0.05, 1000 / len(lengths)))
    work = size.multiplications / (_WORK if outputs > 1000 else 3)
    spec = with_schedule(spec, len(lengths), work, context.device, epochs=(2, 20), adam_rate=3e-3)
    return spec.but(network=network.filled(dropout=0.1 if (spec.epochs or 0) > 5 else 0.0)), size


def _signature(sources: Sequence[Array], manifest: Manifest, output: str) -> Signature:
    def example(rows: int, steps: int) -> dict[str, Array]:
        rng = np.random.default_rng(rows)
        steps = {"image": 1, "video": min(steps, 9)}.get(manifest.medium, steps)
        lengths = [steps, *rng.integers(1, steps + 1, rows - 1)]
        some = [sources[row] for row in rng.integers(len(sources), size=rows).tolist()]
        some = [one[np.arange(length) % len(one)] for one, length in zip(some, lengths, strict=True)]
        if manifest.medium:
            return {"source": padded(some, manifest)}
        return {"tokens": np.stack([np.pad(one, (0, steps - len(one))) for one in some])}

    free = {0: "rows"} if manifest.medium == "image" else {0: "rows", 1: "steps"}
    after = {0: "rows", 1: "places"} if output == "memory" else {0: "rows"}
    return Signature({"source" if manifest.medium else "tokens": free, output: after}, example)


def _decoder_file(trained: nn.Module, tokens: Array, manifest: Manifest) -> dict[str, bytes]:
    axes, step_example = step_signature(tokens, manifest.state_shape)

    def example(rows: int, steps: int) -> dict[str, Array]:
        memory = (
            np.random.default_rng(rows).normal(size=(rows, steps + 2, manifest.state_shape[2] + 1)).astype(np.float32)
        )
        return {**step_example(rows, min(steps, 9)), "memory": memory}

    signature = Signature({**axes, "memory": {0: "rows", 1: "places"}}, example)
    return {DECODER_FILE: export(StepModel(trained.get_submodule("decoder")), signature, Manifest())[GRAPH_FILE]}
