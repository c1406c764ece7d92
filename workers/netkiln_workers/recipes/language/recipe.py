"""Learning to continue a text."""

import numpy as np

from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.sizing.costs import Cost, recurrent_cost, total
from netkiln_workers.networks.language_model import LanguageModel
from netkiln_workers.networks.rnn import state_shape
from netkiln_workers.recipes.language.batches import VALIDATION_PASSAGE_TOKENS, StatefulTraining, TextLanes
from netkiln_workers.recipes.step_export import StepModel, step_signature
from netkiln_workers.recipes.vocabularies import SubwordRule, learn_vocabulary
from netkiln_workers.tasks.generate import Generate
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext, is_lstm_on_cpu
from netkiln_workers.training.ramps import interpolated_width, ramp

MAX_VALIDATION_CHARACTERS = 10_000
_FEWEST_CHARACTERS_TO_VALIDATE = 2000
_SUBWORDS = SubwordRule(characters_per_subword=1000, least=300, most=8000, normalises=False)
# An LSTM's arithmetic runs this much faster than the CNN's, by which the budget is set.
_LSTM_SPEED = 1.6


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    attempt, data, device, earlier = context
    source = data.document()
    text = source.text
    if len(text) < _FEWEST_CHARACTERS_TO_VALIDATE:
        spec = spec.with_defaults(validation_fraction=0.0)
    spec = spec.with_defaults(validation_fraction=min(0.05, MAX_VALIDATION_CHARACTERS / len(text)))
    spec = spec.with_defaults(tokens="subwords" if spec.vocabulary_size else "characters")
    training_text, validation_text = _split(text, spec.validation_fraction or 0)

    earlier_vocabulary = earlier.vocabulary if earlier else None
    tokens, size_limit = learn_vocabulary([training_text], spec, _SUBWORDS, earlier_vocabulary, validation_text)
    training, validation = tokens.encode(training_text), tokens.encode(validation_text)
    # An empty prompt is continued as a new line would be, or else from the commonest token.
    tokens.vocabulary.start = int(tokens.encode("\n")[0] if "\n" in text else np.bincount(training).argmax())
    spec, size = _resolved(spec.with_defaults(vocabulary_size=size_limit), len(training), len(tokens), device)
    network, lanes = spec.network, spec.batch_size
    assert isinstance(network, Rnn) and lanes
    check_memory(spec, size, training.nbytes, device)

    shape = state_shape(network)
    manifest = Manifest(vocabulary=tokens.vocabulary, state_shape=shape, embedding_size=shape[-1])
    manifest.unbatched_because = "its streams are batched step by step"
    manifest.inputs.add(name="text_input", datatype="BYTES", shape=[1])
    manifest.outputs.add(name="text_output", datatype="BYTES", shape=[1])
    return Problem(
        spec=spec,
        build=lambda: StatefulTraining(LanguageModel(network, len(tokens)), lanes // attempt.ranks),
        task=Generate(tokens.spellings),
        batches=TextLanes(training, validation, spec, device.torch),
        manifest=manifest,
        signature=step_signature(training, shape),
        summary=f"{len(training_text):,} training and {len(validation_text):,} validation characters from "
        f"{source.name}, in a vocabulary of {len(tokens) - 1:,} {spec.tokens}",
        served=lambda trained: StepModel(trained.get_submodule("model")),
    )


def _split(text: str, validation_fraction: float) -> tuple[str, str]:
    """The training and the validation text. Passages from all over are held out, as the end may be unlike the rest."""
    held_out = min(int(len(text) * validation_fraction), len(text) - 2)
    passages = max(1, held_out // VALIDATION_PASSAGE_TOKENS)
    stride, length = len(text) // passages, held_out // passages
    training_parts, validation_parts = [], []
    last_end = 0
    for number in range(passages):
        start = number * stride + (stride - length) // 2
        training_parts.append(text[last_end:start])
        validation_parts.append(text[start : start + length])
        last_end = start + length
    return "".join(training_parts) + text[last_end:], "".join(validation_parts)


def _resolved(spec: TrainingSpec, length: int, vocabulary: int, device: Device) -> tuple[TrainingSpec, Cost]:
    """`length` is that of the training text, in tokens."""
    network = spec.network or Rnn()
    assert isinstance(network, Rnn)
    # A longer text can fill a larger network. Only a GPU can afford the deeper one, and its longer windows.
    size_share = ramp(length, 100_000, 900_000)
    gpu_share = size_share if device.is_gpu else 0.0
    network = network.with_defaults(
        hidden=interpolated_width(192, 512 if device.is_gpu else 320, size_share),
        layers=round(1 + gpu_share),
        embedding=interpolated_width(32, 64, gpu_share),
        bidirectional=False,
    )
    window = spec.window or interpolated_width(16, 64, gpu_share)
    spec = spec.with_defaults(window=window, clip_norm=1.0, patience=10)
    size = _window_cost(network, window, vocabulary)
    spec = with_schedule(
        spec,
        max(1, length // window),
        size.multiplications / _LSTM_SPEED,
        device,
        epochs=(1, 30),
        adam_rate=2e-3 if network.kind == "rnn" else 1e-2,
        adam_decay=0.15,
    )
    # Text that is read many times gets learnt by heart.
    network = network.with_defaults(dropout=round(0.3 * ramp(spec.epochs or 0, 7, 15), 2))
    return spec.replace(network=network), size


def _window_cost(network: Rnn, window: int, vocabulary: int) -> Cost:
    hidden, embedding = network.hidden or 0, network.embedding or 0
    embedding_and_output = Cost(vocabulary * (hidden + embedding), window * vocabulary * hidden, window * vocabulary)
    return total(recurrent_cost(network, embedding, window), embedding_and_output)


RECIPE = Recipe(prepare, gains_from_bf16=is_lstm_on_cpu)
