"""Classifying or rating the texts in a table's column."""

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_core.sizing.costs import Cost, recurrent_cost
from netkiln_workers.networks.naive_bayes import WithNaiveBayes
from netkiln_workers.networks.text_reader import TextReader
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.source_table import record_table, training_table
from netkiln_workers.training.batches import Batch, RowBatches, fetch_from_device, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, TrainingContext

_TRUSTS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5)


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    attempt, _, device, earlier = context
    table, [column] = training_table(context, spec, {}), spec.inputs
    targets, known = target_columns.training_targets(attempt, table, spec)
    texts, outputs = table[column].filter(known).to_pylist(), target_columns.output_count(targets)
    spec = spec.filled(validation_fraction=min(0.05, 2000 / len(texts)), tokens="subwords", window=512)
    codes = target_columns.strata(targets)
    split = split_rows(codes, spec.validation_fraction or 0, spec.seed)
    seen = [texts[row] for row in split[0]]
    if earlier:
        vocabulary = Tokens(earlier.vocabulary)
    elif spec.tokens == "characters":
        vocabulary = Tokens.of_characters([*seen, " "])
    else:
        spec = spec.filled(vocabulary_size=int(np.clip(sum(map(len, seen)) // 200, 1000, 16_000)))
        vocabulary = Tokens.of_subwords(seen, spec.vocabulary_size or 0, fold=True)
    tokens = vocabulary.padded(texts, spec.window or 0)
    lengths = ((tokens > 0) * np.arange(tokens.shape[1])).max(axis=1) + 1
    spec, size = _resolved(spec, lengths, len(vocabulary), device)
    network = spec.network
    assert isinstance(network, Rnn)
    check_memory(spec, size, tokens.nbytes, device)

    record_table(context, table, manifest := Manifest(vocabulary=vocabulary.vocabulary))
    manifest.inputs.add(name=column, datatype="BYTES", shape=[-1])
    task = target_columns.task_for(targets, split[0], spec, manifest)

    def build() -> nn.Module:
        reader = TextReader(network, len(vocabulary), outputs)
        if not manifest.classes:
            return reader
        return WithNaiveBayes(
            reader, torch.from_numpy(tokens[split[0]]), torch.from_numpy(codes[split[0]]), len(vocabulary), outputs
        )

    whole = fetch_from_device(tokens, target_columns.as_array(targets), device.torch)

    def trimmed(rows: Tensor, steps: int) -> Batch:
        inputs, wanted = whole(rows)
        return inputs[:, :steps], wanted

    batches = RowBatches(trimmed, split, spec, device.torch, lengths=lengths[:, None])
    axes = {"tokens": {0: "rows", 1: "steps"}, manifest.outputs[0].name: {0: "rows"}}
    return Problem(
        spec,
        build,
        task,
        batches,
        manifest,
        Signature(
            axes,
            lambda rows, steps: {"tokens": np.pad(some_rows(tokens, rows), [(0, 0), (0, steps)])[:, :steps].copy()},
        ),
        target_columns.summary(targets, spec, f"the text in {column!r}", split, table.name),
        finish=lambda module: _weigh_counts(module, batches) if isinstance(module, WithNaiveBayes) else None,
    )


def _resolved(spec: TrainingSpec, lengths: Array, vocabulary: int, device: Device) -> tuple[TrainingSpec, Cost]:
    network = spec.network or Rnn(kind="gru")
    assert isinstance(network, Rnn)
    network = network.filled(hidden=64, layers=1, embedding=64, dropout=0.5, bidirectional=True)
    size = recurrent_cost(network, network.embedding or 0, round(lengths.mean()))
    size = size._replace(parameters=size.parameters + vocabulary * (network.embedding or 0))
    smoothing = 0.1 if spec.task == "classify" else None
    spec = spec.but(network=network).filled(clip_norm=1.0, label_smoothing=smoothing)
    return with_schedule(spec, len(lengths), 4 * size.multiplications, device, epochs=(2, 6), adam_rate=5e-3), size


@torch.no_grad()
def _weigh_counts(module: WithNaiveBayes, batches: RowBatches) -> None:
    """Takes the weight that does best on validation, at the best sharpness. Too few rows to tell give it 1."""
    module.trust.fill_(1)
    if batches.validation_size < 1000:
        return
    module.eval()
    parts = [
        (module.network(tokens), module.naive_bayes_logits(tokens), labels) for tokens, labels in batches.validation()
    ]
    scores, counted, labels = map(torch.cat, zip(*parts, strict=True))
    doubt = 1 / (len(labels) + 2)

    def loss(trust: float) -> float:
        mixes = ((scores + trust * counted) * sharpness for sharpness in np.geomspace(0.1, 3, 15).tolist())
        return min(float(nn.functional.cross_entropy(mix, labels, label_smoothing=doubt)) for mix in mixes)

    module.trust.fill_(min(_TRUSTS, key=loss))
