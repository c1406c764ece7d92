import tarfile
from pathlib import Path

import pytest

from netkiln_core.runtime.graph_cost import cost_varies
from tests.support.costly_graphs import ENDLESS, SQUARING, SUM_OF_ONES, widener
from tests.support.graphs import COUNTER, adder, graph


def body(nodes):
    return graph(f"(float[n] x) => (float[k] y) <float[1] c = {{1}}> {{ {nodes} }}")


VARYING = {
    "loop": COUNTER,
    "loop-of-fixed-length": ENDLESS,
    "range-of-a-float": SQUARING,
    "size-from-an-integer": SUM_OF_ONES,
    "size-from-a-cast": body("size = Cast<to = 7>(x) y = Tile(c, size)"),
    "scale-of-a-resize": body("y = Resize(c, , x)"),
    "shape-from-values": body("y = NonZero(x)"),
    "random-size": body("r = RandomUniformLike(c) size = Cast<to = 7>(r) y = Expand(x, size)"),
    "nodes-out-of-order": body("y = Expand(c, size) size = Cast<to = 7>(x)"),
    "known-name-in-another-domain": body("y = com.example.Relu(x)"),
    "second-graph-appended": adder(1) + SUM_OF_ONES,
    "damaged": adder(1)[:-20],
}
FIXED = {
    "elementwise": adder(1),
    "constant-size": widener(1000, summed=True),
    "size-from-a-shape": body("shape = Shape(x) twice = Add(shape, shape) y = Expand(c, twice)"),
    "look-up": body("indexes = Cast<to = 7>(x) y = Gather(c, indexes)"),
}


@pytest.mark.parametrize("name", VARYING)
def test_cost_varies_unless_the_graph_proves_otherwise(name):
    assert cost_varies(VARYING[name])


@pytest.mark.parametrize("name", FIXED)
def test_shapes_fix_the_cost_of_plain_graphs(name):
    assert not cost_varies(FIXED[name])


def test_trained_models_may_run_on_the_event_loop():
    with tarfile.open(Path(__file__).parents[1] / "releases/format-1.tar.xz") as archive:
        graphs = {one.name: archive.extractfile(one).read() for one in archive if one.name.endswith(".onnx")}
    assert graphs and [name for name, content in graphs.items() if cost_varies(content)] == []
