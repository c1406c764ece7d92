"""Learning to continue a text."""

import numpy as np

from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_core.sizing.costs import Cost, recurrent_cost, total
from netkiln_workers.networks.language_model import LanguageModel
from netkiln_workers.networks.rnn import state_shape
from netkiln_workers.recipes.language.batches import VALIDATION_PASSAGE_TOKENS, StatefulTraining, TextLanes
from netkiln_workers.recipes.step_export import StepModel, step_signature
from netkiln_workers.tasks.generate import Generate
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.problem import Problem, TrainingContext

MAX_VALIDATION_CHARACTERS = 10_000
# An LSTM's arithmetic runs this much faster than the CNN's, by which the budget is set.
_LSTM_SPEED = 1.6


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    attempt, data, device, earlier = context
    source = data.document()
    text = source.text
    spec = spec.filled(validation_fraction=min(0.05, MAX_VALIDATION_CHARACTERS / len(text)) * (len(text) >= 2000))
    spec = spec.filled(tokens="subwords" if spec.vocabulary_size else "characters")
    seen, held_out = _split(text, spec.validation_fraction or 0)
    if earlier:
        tokens = Tokens(earlier.vocabulary)
    elif spec.tokens == "characters":
        tokens = Tokens.of_characters([text])
    else:
        spec = spec.filled(vocabulary_size=int(np.clip(len(text) // 1000, 300, 8000)))
        tokens = Tokens.of_subwords([seen], spec.vocabulary_size or 0, fold=False)
    training, validation = tokens.encode(seen), tokens.encode(held_out)
    tokens.vocabulary.start = int(tokens.encode("\n")[0]) if "\n" in text else int(np.bincount(training).argmax())
    spec, size = _resolved(spec, len(training), len(tokens), device)
    network, lanes = spec.network, spec.batch_size
    assert isinstance(network, Rnn) and lanes
    check_memory(spec, size, training.nbytes, device)

    shape = state_shape(network)
    manifest = Manifest(vocabulary=tokens.vocabulary, state_shape=shape, embedding_size=shape[2])
    manifest.unbatched_because = "its streams are batched step by step"
    manifest.inputs.add(name="text_input", datatype="BYTES", shape=[1])
    manifest.outputs.add(name="text_output", datatype="BYTES", shape=[1])

    return Problem(
        spec,
        lambda: StatefulTraining(LanguageModel(network, len(tokens)), lanes // attempt.ranks),
        Generate(tokens.spellings),
        TextLanes(training, validation, spec, device.torch),
        manifest,
        step_signature(training, shape),
        f"{len(seen):,} training and {len(held_out):,} validation characters from {source.name}, "
        f"in a vocabulary of {len(tokens) - 1:,} {spec.tokens}",
        served=lambda trained: StepModel(trained.get_submodule("model")),
    )


def _split(text: str, fraction: float) -> tuple[str, str]:
    """Passages from all over are held out, not the end: a text's last chapter may be unlike any other."""
    held = min(int(len(text) * fraction), len(text) - 2)
    passages = max(1, held // VALIDATION_PASSAGE_TOKENS)
    stride, length = len(text) // passages, held // passages
    starts = [number * stride + (stride - length) // 2 for number in range(passages)]
    between = zip([0, *(start + length for start in starts)], [*starts, len(text)], strict=True)
    return "".join(text[start:stop] for start, stop in between), "".join(
        text[start : start + length] for start in starts
    )


def _resolved(spec: TrainingSpec, length: int, vocabulary: int, device: Device) -> tuple[TrainingSpec, Cost]:
    network = spec.network or Rnn()
    assert isinstance(network, Rnn)
    large = device.is_gpu and length > 300_000
    network = network.filled(
        hidden=512 if large else 320 if length > 300_000 else 192,
        layers=1 + large,
        embedding=64 if large else 32,
        bidirectional=False,
    )
    window = spec.window or (64 if large else 16)
    size, hidden = recurrent_cost(network, network.embedding or 0, window), network.hidden or 0
    ends = Cost(vocabulary * (hidden + (network.embedding or 0)), window * vocabulary * hidden, window * vocabulary)
    size = total(size, ends)
    spec = spec.filled(window=window, clip_norm=1.0, patience=10)
    rows, work, rate = (
        max(1, length // window),
        size.multiplications / _LSTM_SPEED,
        2e-3 if network.kind == "rnn" else 1e-2,
    )
    spec = with_schedule(spec, rows, work, device, epochs=(1, 30), adam_rate=rate, adam_decay=0.15)
    # Text that is read many times gets learnt by heart.
    network = network.filled(dropout=0.0 if (spec.epochs or 0) <= 10 else 0.3)
    return spec.but(network=network), size
