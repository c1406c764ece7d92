"""Writing a text for each text, sound, image or video; and classifying the last three."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.errors import quoted_list
from netkiln.protocol.tensors import Array
from netkiln.protocol.version_files import DECODER_FILE
from netkiln.specs import Cnn, Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.sequences.media import padded, step_shape
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_core.sizing.costs import Cost, cost, recurrent_cost, total
from netkiln_workers.networks.rnn import state_shape
from netkiln_workers.networks.transducer import (
    AudioFrontEnd,
    Decoder,
    Encoder,
    ImageFrontEnd,
    Recogniser,
    TeacherForcedInputs,
    TokenFrontEnd,
    Transducer,
)
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.cnn_sizes import default_channels
from netkiln_workers.recipes.sequences.examples import RaggedRows, Sources, read_sources, read_target_texts
from netkiln_workers.recipes.step_export import StepModel, step_signature
from netkiln_workers.tasks.transduce import Transduce
from netkiln_workers.training.batches import Batch, RowBatches, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.export import Signature, export
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext, is_lstm_on_cpu
from netkiln_workers.training.ramps import interpolated, interpolated_width, ramp

_MAX_VALIDATION_ROWS = 1000
# A job gets so many times the usual budget of arithmetic, since reading sequences is slow to learn.
_LEAST_BUDGETS = 3
_MOST_BUDGETS = 12
# The export's examples are kept short where each step is costly.
_MOST_EXAMPLE_STEPS = 9


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    sources = read_sources(context, spec)
    manifest = sources.manifest
    manifest.inputs.add(name=manifest.medium or "text_input", datatype="BYTES", shape=[-1])
    return _writer(context, sources) if spec.task == "transduce" else _classifier(context, sources)


def _writer(context: TrainingContext, sources: Sources) -> Problem:
    table, all_steps, manifest, spec = sources
    device = context.device
    vocabulary, rows, texts = read_target_texts(context, spec, table)
    steps = [all_steps[row] for row in rows]
    end_token = len(vocabulary)
    outputs = end_token + 1
    lengths = np.array([(len(source), len(text)) for source, text in zip(steps, texts, strict=True)])
    spec, network = _resolved(spec, manifest, steps, lengths, outputs, device)
    split = split_rows(np.zeros(len(steps), np.int64), spec.validation_fraction or 0, spec.seed)

    manifest.target_vocabulary.CopyFrom(vocabulary.vocabulary)
    manifest.outputs.add(name="text_output", datatype="BYTES", shape=[-1])
    manifest.state_shape.extend(state_shape(network))
    manifest.max_tokens = 2 * max(map(len, texts)) + 8
    source_rows, text_rows = RaggedRows(steps, device.torch), RaggedRows(texts, device.torch)

    def fetch(rows: Tensor, source_length: int, text_length: int) -> Batch:
        targets = text_rows.padded(rows, text_length)
        # The decoder reads each token before the one that it should write. The end token starts a text too.
        tokens_before = nn.functional.pad(targets[:, :-1], (1, 0), value=end_token)
        return TeacherForcedInputs(source_rows.padded(rows, source_length), tokens_before), targets

    return Problem(
        spec=spec,
        build=lambda: Transducer(_encoder(network, manifest, device), Decoder(network, outputs)),
        task=Transduce([*vocabulary.spellings, b""], spec.label_smoothing or 0),
        batches=RowBatches(fetch, split, spec, device.torch, lengths=lengths),
        manifest=manifest,
        signature=_signature(steps, manifest, {"memory": {0: "rows", 1: "places"}}),
        summary=_summary(sources, split),
        served=lambda trained: trained.get_submodule("encoder"),
        files=lambda trained: {DECODER_FILE: _decoder_graph(trained, np.concatenate(texts), manifest.state_shape)},
    )


def _classifier(context: TrainingContext, sources: Sources) -> Problem:
    table, all_steps, manifest, spec = sources
    device = context.device
    labels, has_label = target_columns.training_targets(context.attempt, table, spec)
    codes, classes = target_columns.strata(labels), target_columns.output_count(labels)
    steps = list(compress(all_steps, has_label))
    lengths = np.array([(len(source), 1) for source in steps])  # A label counts as a text of one token.
    spec, network = _resolved(spec, manifest, steps, lengths, classes, device)
    split = training_rows, _ = split_rows(codes, spec.validation_fraction or 0, spec.seed)
    source_rows = RaggedRows(steps, device.torch)
    codes_on_device = torch.from_numpy(codes).to(device.torch)

    def fetch(rows: Tensor, source_length: int, _: int) -> Batch:
        return source_rows.padded(rows, source_length), codes_on_device[rows]

    return Problem(
        spec=spec,
        build=lambda: Recogniser(_encoder(network, manifest, device), network, classes),
        task=target_columns.task_for(labels, training_rows, spec, manifest),
        batches=RowBatches(fetch, split, spec, device.torch, lengths=lengths),
        manifest=manifest,
        signature=_signature(steps, manifest, {"probabilities": {0: "rows"}}),
        summary=_summary(sources, split),
    )


def _summary(sources: Sources, split: tuple[Array, Array]) -> str:
    training_rows, validation_rows = map(len, split)
    what = f"{quoted_list(sources.spec.target) or 'labels'} from {sources.manifest.medium or 'the text'}"
    return f"{what}; {training_rows:,} training and {validation_rows:,} validation rows from {sources.table.name}"


def _frame_cnn(manifest: Manifest, device: Device) -> Cnn:
    return Cnn(channels=default_channels(min(manifest.frame.height, manifest.frame.width), device))


def _encoder(network: Rnn, manifest: Manifest, device: Device) -> Encoder:
    width = network.embedding or 0
    if not manifest.medium:
        return Encoder(TokenFrontEnd(len(Tokens(manifest.vocabulary)), width), network)
    shape = step_shape(manifest)
    if manifest.medium == "audio":
        [bands] = shape
        return Encoder(AudioFrontEnd(bands, width), network)
    return Encoder(ImageFrontEnd(_frame_cnn(manifest, device), shape, width, manifest.medium == "video"), network)


def _resolved(
    spec: TrainingSpec, manifest: Manifest, steps: Sequence[Array], lengths: Array, outputs: int, device: Device
) -> tuple[TrainingSpec, Rnn]:
    """The spec with every choice made, and its network. `lengths` has each row's source length and text length."""
    network = spec.network or Rnn()
    assert isinstance(network, Rnn)
    # A large vocabulary of outputs comes from much and varied text, which takes a larger network and more work.
    size_share = ramp(outputs, 500, 2000)
    network = network.with_defaults(
        hidden=interpolated_width(128, 512 if device.is_gpu else 256, size_share),
        embedding=interpolated_width(128, 256 if device.is_gpu else 128, size_share),
        layers=2,
        bidirectional=True,
    )
    hidden = network.hidden or 0
    network = network.replace(hidden=hidden + hidden % 2)  # The encoder's two directions each get half.
    size = _row_cost(network, manifest, lengths, outputs, device)
    validation_fraction = min(0.05, _MAX_VALIDATION_ROWS / len(lengths))
    spec = spec.with_defaults(clip_norm=1.0, label_smoothing=0.1, validation_fraction=validation_fraction)
    work = size.multiplications / interpolated(_LEAST_BUDGETS, _MOST_BUDGETS, size_share)
    spec = with_schedule(spec, len(lengths), work, device, epochs=(2, 20), adam_rate=3e-3)
    # Rows that are read many times get learnt by heart.
    network = network.with_defaults(dropout=round(0.1 * ramp(spec.epochs or 0, 4, 8), 2))
    spec = spec.replace(network=network)
    check_memory(spec, size, sum(source.nbytes for source in steps), device)
    return spec, network


def _row_cost(network: Rnn, manifest: Manifest, lengths: Array, outputs: int, device: Device) -> Cost:
    """For a row of average lengths."""
    source_length, text_length = lengths.mean(axis=0).round().astype(int).tolist()
    hidden, width = network.hidden or 0, network.embedding or 0
    decoder = recurrent_cost(network.replace(bidirectional=False), width, text_length)
    attention_and_output = Cost(
        parameters=outputs * (hidden + width),
        multiplications=text_length * hidden * (outputs + 3 * hidden),
        activations=text_length * outputs,
    )
    if manifest.medium in ("image", "video"):
        one_frame = cost(_frame_cnn(manifest, device), step_shape(manifest), width)
        encoder = total(*[one_frame] * source_length)
    else:
        encoder = recurrent_cost(network.replace(hidden=hidden // 2, layers=1), width, source_length)
    return total(encoder, decoder, attention_and_output)


def _signature(steps: Sequence[Array], manifest: Manifest, output_axes: dict[str, dict[int, str]]) -> Signature:
    def example(rows: int, length: int) -> dict[str, Array]:
        """Real inputs, cut or repeated to random lengths. The first has the whole `length`."""
        rng = np.random.default_rng(rows)
        length = {"image": 1, "video": min(length, _MOST_EXAMPLE_STEPS)}.get(manifest.medium, length)
        lengths = [length, *rng.integers(1, length + 1, rows - 1)]
        chosen = [steps[row] for row in rng.integers(len(steps), size=rows).tolist()]
        resized = [source[np.arange(own) % len(source)] for source, own in zip(chosen, lengths, strict=True)]
        if manifest.medium:
            return {"source": padded(resized, manifest)}
        return {"tokens": np.stack([np.pad(tokens, (0, length - len(tokens))) for tokens in resized])}

    input_axes = {0: "rows"} if manifest.medium == "image" else {0: "rows", 1: "steps"}
    return Signature({"source" if manifest.medium else "tokens": input_axes, **output_axes}, example)


def _decoder_graph(trained: nn.Module, tokens: Array, state_shape: Sequence[int]) -> bytes:
    axes, step_example = step_signature(tokens, state_shape)
    memory_width = state_shape[-1] + 1  # The last channel marks padding.

    def example(rows: int, length: int) -> dict[str, Array]:
        memory = np.random.default_rng(rows).normal(size=(rows, length + 2, memory_width)).astype(np.float32)
        return {**step_example(rows, min(length, _MOST_EXAMPLE_STEPS)), "memory": memory}

    signature = Signature({**axes, "memory": {0: "rows", 1: "places"}}, example)
    return export(StepModel(trained.get_submodule("decoder")), signature).graph


RECIPE = Recipe(prepare, gains_from_bf16=is_lstm_on_cpu)
