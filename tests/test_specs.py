import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from netkiln import specs
from netkiln.client.spec_files import build_spec
from netkiln.specs import TrainingSpec
from netkiln.v1 import specs_pb2
from tests.support.checks import refused

SPEC_CLASSES = [
    value
    for value in vars(specs).values()
    if isinstance(value, type) and issubclass(value, BaseModel) and value.model_fields
]
PROTO_FILES = sorted(Path(__file__).parents[1].glob("protos/**/*.proto"))
PROTO_DECLARATION = re.compile(r"(service|rpc|message|enum|oneof) |[^/]* = \d+;")


@pytest.mark.parametrize("spec_class", SPEC_CLASSES)
def test_classes_and_messages_have_the_same_fields(spec_class):
    message_class = getattr(specs_pb2, spec_class.__name__)
    assert set(spec_class.model_fields) - {"kind"} == set(message_class.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"network": "cnn", "seed": 2**32 - 1, "learning_rate": 0.001},
        {"network": {"kind": "mlp", "hidden": []}, "weight_decay": 0},
        {"network": {"hidden": 8, "dropout": 0.1}},
        {"network": {"kind": "mlp"}, "augmentation": {"flip": True, "shift": 0}},
        {"preset": "boosted-lenet-4", "network": {"activation": "tanh"}, "class_weights": {7: 2}},
        {"network": "perceptron", "batch_size": "full", "roles": {3: "id"}, "class_weights": "balanced"},
    ],
)
@pytest.mark.parametrize("only_given", [True, False])
def test_a_spec_survives_the_wire(values, only_given):
    spec = TrainingSpec.parse(values)
    wire = spec.to_message(only_given=only_given).SerializeToString()
    assert TrainingSpec.parse(specs_pb2.TrainingSpec.FromString(wire)) == spec


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"epoch": 3}, ["'epoch'", "Did you mean 'epochs'"]),
        ({"network": {"kind": "mlp", "channels": [3]}}, ["spec.network.mlp", "'channels'", "hidden"]),
        ({"network": {"droput": 0.1}}, ["'droput'", "dropout"]),
        ({"preset": "lenet"}, ["'lenet'", "lenet-5"]),
        ({"network": {"layers": ["max_pool", {"type": "dense"}]}}, ["layers.1", "size"]),
        ({"network": {"layers": [{"type": "dropout", "kernel": 2}]}}, ["kernel has no meaning for dropout"]),
        ({"network": "transformer"}, ["transformer", "'mlp'", "'cnn'"]),
        ({"epochs": 0}, ["spec.epochs", "greater than 0"]),
        ({"learning_rate": float("nan")}, ["spec.learning_rate", "finite"]),
        ({"image_shape": "28"}, ["28x28"]),
    ],
)
def test_a_mistake_is_named_with_its_path(values, words):
    with refused("BAD_SPEC", *words):
        TrainingSpec.parse(values)


def test_settings_override_a_file_key_by_key(tmp_path):
    (tmp_path / "spec.yaml").write_text("network: mlp\nepochs: 3\nlearning_rate: 1e-3\n")
    spec = TrainingSpec.parse(build_spec(tmp_path / "spec.yaml", {"network.hidden": 64, "epochs": 5}))
    assert (spec.network.hidden, spec.epochs, spec.learning_rate) == ((64,), 5, 0.001)


def doubling(form):
    """Each line stands for twice as much as the one before."""
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}')}\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("network: " + "[" * 100_000, "levels deep"),
        ("".join(" " * n + "network:\n" for n in range(1000)), "levels deep"),
        (doubling("[@, @]"), "100,000 values"),
        (doubling("{<<: [@, @]}"), "100,000 values"),
        ("network: &loop [*loop]", "100,000 values"),
        ("#" * 2_000_000, "too long for a spec"),
        ("target: 2024-13-01", "not valid YAML"),
    ],
    ids=range(7),
)
def test_yaml_that_no_spec_could_be_is_refused_plainly(tmp_path, text, words):
    (tmp_path / "spec.yaml").write_text(text)
    with refused("BAD_SPEC", "spec.yaml", words):
        build_spec(tmp_path / "spec.yaml", {})


def test_an_alias_repeats_a_layer_but_a_key_cannot_be_endlessly_deep(tmp_path):
    (tmp_path / "spec.yaml").write_text("network: {layers: [&wide {type: convolution, size: 8}, *wide]}")
    assert [layer.size for layer in build_spec(tmp_path / "spec.yaml", {}).network.cnn.layers.values] == [8, 8]
    with refused("BAD_SPEC", "32 parts"):
        build_spec(None, {"network" + ".a" * 2000: 1})


@pytest.mark.parametrize("file", PROTO_FILES, ids=lambda file: file.name)
def test_everything_in_the_protos_is_commented(file):
    lines = [line.strip() for line in file.read_text().splitlines()]
    declarations = [index for index, line in enumerate(lines) if PROTO_DECLARATION.match(line)]
    assert declarations
    uncommented = [lines[index] for index in declarations if not lines[index - 1].startswith("//")]
    assert uncommented == []
