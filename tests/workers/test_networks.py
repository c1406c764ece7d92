import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from netkiln.costs import cost
from netkiln.specs import Cnn, Mlp
from netkiln_workers.networks import build_network

sizes = st.lists(st.integers(1, 9), max_size=4)
networks = st.builds(Mlp, hidden=sizes) | st.builds(Cnn, channels=sizes.filter(bool), depth=st.integers(1, 3))


@given(networks, st.tuples(st.integers(1, 4), st.integers(2, 41), st.integers(1, 41)))
def test_any_network_takes_a_batch_of_one_and_costs_what_was_counted(spec, shape):
    module = build_network(spec, shape, 5)
    with FlopCounterMode(display=False) as counter:
        assert module(torch.zeros(1, *shape)).shape == (1, 5)
    counted = cost(spec, shape, 5)
    assert counted.parameters == sum(weights.numel() for weights in module.parameters())
    assert 2 * counted.multiplications == counter.get_total_flops()
