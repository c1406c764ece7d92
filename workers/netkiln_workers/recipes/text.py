"""Predicting a label or numbers from the texts in a table's column."""

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.sizing.costs import Cost, recurrent_cost, total
from netkiln_workers.networks.naive_bayes import WithNaiveBayes
from netkiln_workers.networks.text_reader import TextReader
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.source_table import record_table, training_table
from netkiln_workers.recipes.vocabularies import SubwordRule, learn_vocabulary
from netkiln_workers.training.batches import Batch, RowBatches, fetch_from_device, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext

_SUBWORDS = SubwordRule(characters_per_subword=200, least=1000, most=16_000, normalises=True)
_MAX_VALIDATION_ROWS = 2000
# A GRU's arithmetic runs this much slower than the CNN's, by which the budget is set.
_GRU_SLOWNESS = 4
# The weights to try for the naive Bayes scores, and the fewest validation rows that can tell them apart.
_NAIVE_BAYES_WEIGHTS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5)
_FEWEST_ROWS_TO_WEIGH = 1000


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    attempt, _, device, earlier = context
    [column] = spec.inputs
    table = training_table(context, spec, {})
    targets, has_target = target_columns.training_targets(attempt, table, spec)
    texts = table[column].filter(has_target).to_pylist()
    outputs = target_columns.output_count(targets)
    strata = target_columns.strata(targets)
    spec = spec.with_defaults(
        validation_fraction=min(0.05, _MAX_VALIDATION_ROWS / len(texts)), tokens="subwords", window=512
    )
    split = training_rows, _ = split_rows(strata, spec.validation_fraction or 0, spec.seed)

    training_texts = [texts[row] for row in training_rows]
    vocabulary, size_limit = learn_vocabulary(training_texts, spec, _SUBWORDS, earlier.vocabulary if earlier else None)
    tokens = vocabulary.padded(texts, spec.window or 0)
    # Up to the last token that is not 0. An unknown character is 0 too, so counting the others would fall short.
    lengths = np.where(tokens > 0, np.arange(tokens.shape[1]), 0).max(axis=1) + 1
    spec, size = _resolved(spec.with_defaults(vocabulary_size=size_limit), lengths, len(vocabulary), device)
    network = spec.network
    assert isinstance(network, Rnn)
    check_memory(spec, size, tokens.nbytes, device)

    manifest = Manifest(vocabulary=vocabulary.vocabulary)
    record_table(context, table, manifest)
    manifest.inputs.add(name=column, datatype="BYTES", shape=[-1])
    task = target_columns.task_for(targets, training_rows, spec, manifest)

    def build() -> nn.Module:
        reader = TextReader(network, len(vocabulary), outputs)
        if not network.naive_bayes:
            return reader
        training_tokens, labels = torch.from_numpy(tokens[training_rows]), torch.from_numpy(strata[training_rows])
        return WithNaiveBayes(reader, training_tokens, labels, len(vocabulary), outputs)

    fetch_whole = fetch_from_device(tokens, target_columns.as_array(targets), device.torch)

    def fetch(rows: Tensor, steps: int) -> Batch:
        inputs, batch_targets = fetch_whole(rows)
        return inputs[:, :steps], batch_targets

    def example(rows: int, steps: int) -> dict[str, Array]:
        long_enough = np.pad(some_rows(tokens, rows), [(0, 0), (0, steps)])
        return {"tokens": long_enough[:, :steps].copy()}

    def finish(module: nn.Module) -> None:
        if isinstance(module, WithNaiveBayes):
            _weigh_naive_bayes(module, batches)

    batches = RowBatches(fetch, split, spec, device.torch, lengths=lengths[:, None])
    return Problem(
        spec=spec,
        build=build,
        task=task,
        batches=batches,
        manifest=manifest,
        signature=Signature({"tokens": {0: "rows", 1: "steps"}, manifest.outputs[0].name: {0: "rows"}}, example),
        summary=target_columns.summary(targets, spec, f"the text in {column!r}", split, table.name),
        finish=finish,
    )


def _resolved(spec: TrainingSpec, lengths: Array, vocabulary: int, device: Device) -> tuple[TrainingSpec, Cost]:
    """A network that the spec names is taken at its word: only the default one comes with naive Bayes."""
    network = spec.network or Rnn(kind="gru", naive_bayes=spec.task == "classify")
    assert isinstance(network, Rnn)
    network = network.with_defaults(hidden=64, layers=1, embedding=64, dropout=0.5, bidirectional=True)
    embedding = network.embedding or 0
    size = total(recurrent_cost(network, embedding, round(lengths.mean())), Cost(vocabulary * embedding, 0, 0))
    spec = spec.replace(network=network).with_defaults(
        clip_norm=1.0, label_smoothing=0.1 if spec.task == "classify" else None
    )
    work = _GRU_SLOWNESS * size.multiplications
    return with_schedule(spec, len(lengths), work, device, epochs=(2, 6), adam_rate=5e-3), size


@torch.no_grad()
def _weigh_naive_bayes(module: WithNaiveBayes, batches: RowBatches) -> None:
    """Gives its scores the weight that does best on the validation rows, or 1 if there are too few to tell."""
    module.trust.fill_(1)
    if batches.validation_size < _FEWEST_ROWS_TO_WEIGH:
        return
    module.eval()
    by_batch = [
        (module.network(tokens), module.naive_bayes_logits(tokens), labels) for tokens, labels in batches.validation()
    ]
    network_logits, naive_bayes_logits, labels = map(torch.cat, zip(*by_batch, strict=True))
    smoothing = 1 / (len(labels) + 2)  # Rows that are all right do not prove certainty.

    def calibrated_loss(weight: float) -> float:
        """At the best temperature, since the head is calibrated afterwards."""
        logits = network_logits + weight * naive_bayes_logits
        return min(
            float(nn.functional.cross_entropy(logits * inverse_temperature, labels, label_smoothing=smoothing))
            for inverse_temperature in np.geomspace(0.1, 3, 15).tolist()
        )

    module.trust.fill_(min(_NAIVE_BAYES_WEIGHTS, key=calibrated_loss))


RECIPE = Recipe(prepare)
