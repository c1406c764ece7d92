"""Classifying or rating the texts in a table's column."""

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.costs import Cost, recurrent_cost
from netkiln.data.labels import Labels
from netkiln.data.tables.columns import aligned, label_column, number_column
from netkiln.data.tables.table import Table
from netkiln.errors import InvalidInput, listing
from netkiln.inference.sessions import Session
from netkiln.inference.table_features import TextFeatures
from netkiln.inference.vocabulary import Tokens
from netkiln.specs import Rnn, TrainingSpec
from netkiln.tensors import Array
from netkiln.v1.jobs_pb2 import Evaluation, JobResult, Training
from netkiln.v1.models_pb2 import Manifest
from netkiln_workers.attempt import Attempt
from netkiln_workers.export import Signature, some_rows
from netkiln_workers.networks.counts import WithCounts
from netkiln_workers.networks.rnn import TextReader
from netkiln_workers.problems.problem import Problem
from netkiln_workers.tasks import Task
from netkiln_workers.tasks.classify import Classify, label_result
from netkiln_workers.tasks.regress import Regress, errors
from netkiln_workers.training.batches import Batch, RowBatches, resident, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory

_TRUSTS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5)


def _read(attempt: Attempt, table: Table, column: str, target: str, task: str) -> tuple[list[str], Labels | Array]:
    """The rows that have a target."""
    targets: Labels | Array
    if task == "classify":
        targets, known = label_column(table[target], target)
    else:
        values = number_column(table, target)
        targets = values[known := ~np.isnan(values), None]
    if not known.any():
        raise InvalidInput("LABELS_MISSING", f"No row of {table.name} has a value for {target!r}.")
    if not known.all():
        rows = listing((np.flatnonzero(~known) + 1).tolist())
        attempt.report(f"{np.sum(~known):,} rows have no {target!r} and are left out: {rows}.")
    return table[column].filter(known).to_pylist(), targets


def prepare(attempt: Attempt, work: Training, spec: TrainingSpec, device: Device) -> Problem:
    table, [column], [target] = attempt.document(work.dataset).table, spec.inputs, spec.target
    texts, targets = _read(attempt, table, column, target, spec.task or "")
    spec = spec.filled(validation_fraction=min(0.05, 2000 / len(texts)), tokens="subwords", window=512)
    codes = targets.codes if isinstance(targets, Labels) else np.zeros(len(texts), np.int64)
    split = split_rows(codes, spec.validation_fraction or 0, spec.seed)
    seen = [texts[row] for row in split[0]]
    if spec.tokens == "characters":
        vocabulary = Tokens.of_characters([*seen, " "])
    else:
        spec = spec.filled(vocabulary_size=int(np.clip(sum(map(len, seen)) // 200, 1000, 16_000)))
        vocabulary = Tokens.of_subwords(seen, spec.vocabulary_size or 0, fold=True)
    tokens = vocabulary.padded(texts, spec.window or 0)
    lengths = ((tokens > 0) * np.arange(tokens.shape[1])).max(axis=1) + 1
    spec, size = _resolved(spec, lengths, len(vocabulary), device)
    assert isinstance(spec.network, Rnn)
    check_memory(spec, size, tokens.nbytes, device)

    manifest = Manifest(vocabulary=vocabulary.vocabulary, columns=table.names, headerless=not table.has_header)
    manifest.inputs.add(name=column, datatype="BYTES", shape=[-1])
    task: Task
    module: nn.Module
    if isinstance(targets, Labels):
        if (classes := len(targets.classes)) < 2:
            raise InvalidInput(
                "ONE_CLASS", f"Every row has the label {listing(targets.classes)}. A classifier needs two."
            )
        manifest.classes.extend(targets.classes)
        manifest.outputs.add(name="probabilities", datatype="FP32", shape=[-1, classes])
        counted = (torch.from_numpy(array[split[0]]) for array in (tokens, codes))
        module = WithCounts(TextReader(spec.network, len(vocabulary), classes), *counted, len(vocabulary), classes)  # type: ignore[call-arg, arg-type]
        task, what = Classify(spec.label_smoothing or 0, classes), f"{classes:,} classes of {target!r}"
    else:
        manifest.outputs.add(name="values", datatype="FP64", shape=[-1, 1])
        module, task, what = TextReader(spec.network, len(vocabulary), 1), Regress(targets[split[0]]), repr(target)
    whole = resident(tokens, codes if isinstance(targets, Labels) else targets, device.torch)

    def trimmed(rows: Tensor) -> Batch:
        """On a CPU no graph needs one shape, and padding costs time."""
        inputs, wanted = whole(rows)
        return inputs[:, : lengths[rows.numpy()].max()], wanted

    batches = RowBatches(whole if device.is_gpu else trimmed, split, spec, device.torch, lengths=lengths)
    axes = {"tokens": {0: "rows", 1: "steps"}, manifest.outputs[0].name: {0: "rows"}}
    return Problem(
        spec,
        module,
        task,
        batches,
        manifest,
        Signature(
            axes,
            lambda rows, steps: {"tokens": np.pad(some_rows(tokens, rows), [(0, 0), (0, steps)])[:, :steps].copy()},
        ),
        f"{what} from the text in {column!r}, "
        f"{len(split[0]):,} training and {len(split[1]):,} validation rows from {table.name}",
        finish=lambda: _weigh_counts(module, batches) if isinstance(module, WithCounts) else None,
    )


def _resolved(spec: TrainingSpec, lengths: Array, vocabulary: int, device: Device) -> tuple[TrainingSpec, Cost]:
    network = spec.network or Rnn(kind="gru")
    assert isinstance(network, Rnn)
    network = network.filled(hidden=64, layers=1, embedding=64, dropout=0.5, bidirectional=True)
    size = recurrent_cost(network, network.embedding or 0, round(lengths.mean()))
    size = size._replace(parameters=size.parameters + vocabulary * (network.embedding or 0))
    smoothing = 0.1 if spec.task == "classify" else None
    spec = spec.model_copy(update={"network": network}).filled(
        learning_rate=5e-3, clip_norm=1.0, label_smoothing=smoothing
    )
    return with_schedule(spec, len(lengths), 4 * size.multiplications, device, epochs=(2, 6)), size


@torch.no_grad()
def _weigh_counts(module: WithCounts, batches: RowBatches) -> None:
    """Takes the weight that does best on validation, at the best sharpness. Too few rows to tell give it 1."""
    module.trust.fill_(1)
    if batches.validation_size < 1000:
        return
    module.eval()
    parts = [(module.network(tokens), module.counted(tokens), labels) for tokens, labels in batches.validation()]
    scores, counted, labels = map(torch.cat, zip(*parts, strict=True))
    doubt = 1 / (len(labels) + 2)

    def loss(trust: float) -> float:
        mixes = ((scores + trust * counted) * sharpness for sharpness in np.geomspace(0.1, 3, 15).tolist())
        return min(float(nn.functional.cross_entropy(mix, labels, label_smoothing=doubt)) for mix in mixes)

    module.trust.fill_(min(_TRUSTS, key=loss))


def evaluate(attempt: Attempt, work: Evaluation, manifest: Manifest, session: Session) -> JobResult:
    [column], [target], features = manifest.spec.inputs, manifest.spec.target, TextFeatures(manifest)
    table = aligned(attempt.document(work.dataset).table, manifest, [column, target])
    texts, targets = _read(attempt, table, column, target, manifest.task)
    pieces = []
    for start in range(0, len(texts), 64):
        attempt.tick()
        pieces.append(session.run(features.from_texts(texts[start : start + 64]))[0])
    if isinstance(targets, Labels):
        return label_result(np.concatenate(pieces), targets, manifest.classes)
    return JobResult(rows=len(texts), metrics=errors(np.concatenate(pieces), targets))
