import warnings
from io import BytesIO

import onnx
import pytest
import torch
from torch import nn

from netkiln_service.importing.inspection import inspect, parse_self_contained
from tests.support.checks import refused
from tests.support.graphs import COUNTER, adder, graph


def inspected(content):
    return inspect(parse_self_contained(content), content)


def unbatched_because(content):
    return inspected(content)[0].unbatched_because


def exported(function, *shape):
    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = function

        def forward(self, x):
            return self.inner(x)

    file = BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
        torch.onnx.export(Wrapped().eval(), (torch.ones(3, *shape),), file, dynamo=False, opset_version=17, **free)
    return file.getvalue()


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


INDEPENDENT_ROWS = {
    "mlp": (nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.GELU(), nn.Dropout(), nn.Softmax(1)), 4),
    "cnn": (nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.BatchNorm2d(2), nn.Flatten()), 1, 8, 8),
    "view": (lambda x: x.view(x.size(0), -1).mean(1), 2, 5),
    "slice-and-pad": (lambda x: nn.functional.pad(x[:, 1:], (1, 2)).cumsum(1), 5),
    "attention": (lambda x: (x @ x.transpose(1, 2)).softmax(-1) @ x, 5, 2),
    "lstm": (Recurrent(3, 4, batch_first=True), 5, 3),
    "transposed-twice": (lambda x: x.T.exp().T, 5),
}
MIXED_ROWS = {
    "centred": (lambda x: x - x.mean(0), 5),
    "scaled-by-the-largest": (lambda x: x / x.max().clamp(min=1e6), 5),
    "softmax-over-rows": (lambda x: x.softmax(0), 5),
    "running-sum": (lambda x: x.cumsum(0), 5),
    "transposed-softmax": (lambda x: x.T.softmax(1).T, 5),
    "reversed": (lambda x: x.flip(0), 5),
    "first-hundred": (lambda x: x[:100], 5),
    "shifted": (lambda x: nn.functional.pad(x, (0, 0, 1, -1)), 5),
    "pairwise": (lambda x: (x @ x.T) @ x, 5),
    "divided-by-the-batch-size": (lambda x: x / x.size(0), 5),
    "capped-batch-size": (lambda x: x * torch.as_tensor(x.size(0)).div(50, rounding_mode="floor"), 5),
    "position-added": (lambda x: x + torch.arange(x.size(0))[:, None], 5),
    "reshaped-across": (lambda x: x.reshape(5, -1).T, 5),
    "rows-as-time": (Recurrent(3, 4), 5, 3),
    "random": (lambda x: x + torch.rand_like(x), 5),
    "rows-last": (lambda x: x.T, 5),
}


@pytest.mark.parametrize("name", INDEPENDENT_ROWS)
def test_usual_networks_are_merged(name):
    assert unbatched_because(exported(*INDEPENDENT_ROWS[name])) == ""


@pytest.mark.parametrize("name", MIXED_ROWS)
def test_graphs_that_mix_rows_are_not_merged(name):
    assert unbatched_because(exported(*MIXED_ROWS[name]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (graph("(float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }"), "first axis of 'x'"),
        (graph("(float[n, 4] x, float[1, n, 4] h) => (float[1, n, 4] y) { y = Add(x, h) }"), "first axis of 'h'"),
        (graph("(float[n, 4] x) => (uint8[n, 4] y) { y, s, z = DynamicQuantizeLinear(x) }"), "DynamicQuantizeLinear"),
        (graph("(float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis = 0>(x) }", opset=11), "Softmax"),
        (
            graph("(float[n, 4] x, int64[n] i) => (float[n, 4] y) <int64 z = {0}> { j = Mul(i, z) y = Gather(x, j) }"),
            "Gather",
        ),
        (
            graph(
                "(float[n, 1] x) => (float[n, 1] y) <float[1] o = {1}>"
                "{ y, m, v = BatchNormalization<training_mode = 1>(x, o, o, o, o) }"
            ),
            "Batch",
        ),
        (COUNTER, "first axis"),
    ],
    ids=range(7),
)
def test_the_cause_is_named(content, words):
    assert words in unbatched_because(content)


def model_with_external_data(place):
    model = onnx.load_from_string(COUNTER)
    tensor = onnx.TensorProto(name="secret", data_type=2, dims=[8], data_location=1)
    tensor.external_data.add(key="location", value="pyproject.toml")
    constant = onnx.helper.make_node("Constant", [], ["secret"], value=tensor)
    {
        "weights": lambda: model.graph.initializer.append(tensor),
        "attribute": lambda: model.graph.node.append(constant),
        "subgraph": lambda: model.graph.node[0].attribute[0].g.node.append(constant),
        "function": lambda: model.functions.add(name="f", node=[constant]),
        "sparse": lambda: model.graph.sparse_initializer.add(values=tensor),
    }[place]()
    return model.SerializeToString()


@pytest.mark.parametrize("place", ["weights", "attribute", "subgraph", "function", "sparse"])
def test_external_data_is_refused_wherever_it_hides(place):
    with refused("EXTERNAL_DATA", "'secret'"):
        inspected(model_with_external_data(place))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not an ONNX model"),
        (adder(1)[:-20], "cut short"),
        (graph("(float[n] x) => (float[n] y) { y = NoSuchOperator(x) }"), "NoSuchOperator"),
        (graph("(float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }"), "sequence"),
    ],
    ids=range(4),
)
def test_what_cannot_be_served_is_refused(content, words):
    with refused("BAD_MODEL", words):
        inspected(content)
