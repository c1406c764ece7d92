import pytest
import torch
from hypothesis import given, reject
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from netkiln.errors import InvalidInput
from netkiln.specs import Cnn, Layer, Mlp, Perceptron, TrainingSpec
from netkiln_core.sizing.costs import cost
from netkiln_workers.networks import build_network
from netkiln_workers.networks.initialisation import initialise
from netkiln_workers.networks.parts import Dropout

sizes = st.lists(st.integers(1, 9), max_size=4)
small = st.integers(1, 3)
layers = st.one_of(
    st.builds(Layer, type=st.sampled_from(["convolution", "local"]), size=small, kernel=small, stride=small),
    st.builds(Layer, type=st.just("convolution"), size=small, unit_biases=st.just(True)),
    st.builds(Layer, type=st.just("residual"), size=small, stride=small),
    st.builds(Layer, type=st.just("dense"), size=small),
    st.builds(Layer, type=st.sampled_from(["max_pool", "mean_pool", "batch_norm", "dropout"])),
)
networks = st.one_of(
    st.builds(Mlp, hidden=sizes) | st.builds(Perceptron),
    st.builds(Cnn, channels=sizes.filter(bool), depth=small),
    *[st.builds(Cnn, layers=st.lists(layers, min_size=1, max_size=5))] * 2,
)


@given(networks, st.tuples(st.integers(1, 4), st.integers(2, 41), st.integers(1, 41)))
def test_any_network_takes_a_batch_of_one_and_costs_what_was_counted(spec, shape):
    try:
        module = build_network(spec, shape, 5)
    except InvalidInput:
        reject()
    with FlopCounterMode(display=False) as counter:
        assert module(torch.zeros(1, *shape)).shape == (1, 5)
    counted = cost(spec, shape, 5)
    assert counted.parameters == sum(weights.numel() for weights in module.parameters())
    assert 2 * counted.multiplications == counter.get_total_flops()


@pytest.mark.parametrize(
    ("preset", "shape", "classes", "weights"),
    [
        *((f"net-{n}", (1, 16, 16), 10, count) for n, count in enumerate([2570, 3214, 1226, 1132, 1060], 1)),
        ("lenet-5", (1, 28, 28), 10, 61_706),
        ("alexnet", (3, 224, 224), 1000, 61_100_840),
    ],
)
def test_presets_have_the_published_weight_counts(preset, shape, classes, weights):
    module = build_network(TrainingSpec.parse({"preset": preset}).network, shape, classes)
    assert sum(one.numel() for one in module.parameters()) == weights


def test_a_local_layer_is_a_convolution_once_its_places_share_their_weights():
    layer = {"size": 3, "kernel": 5, "stride": 2}
    local, shared = (
        build_network(Cnn(layers=[{"type": one, **layer}]), (2, 9, 7), 2)[0] for one in ("local", "convolution")
    )
    local[0].weight.data[:], shared.bias.data[:] = shared.weight.flatten(1).T, 0
    images = torch.rand(4, 2, 9, 7)
    torch.testing.assert_close(local(images), shared(images))


def test_dropout_is_the_probability_of_dropping():
    outputs = Dropout(0.2)(torch.ones(301, 333))
    assert float((outputs == 0).float().mean()) == pytest.approx(0.2, abs=0.01) and outputs.max() == 1.25


def test_uniform_weights_fill_their_range():
    module = build_network(Mlp(hidden=[50]), (20,), 3)
    initialise(module, TrainingSpec(initialisation="uniform", initial_range=0.7))
    weights = torch.cat([one.detach().flatten() for one in module.parameters()])
    assert -0.7 <= weights.min() < -0.68 and 0.68 < weights.max() <= 0.7
