import asyncio
import threading
from time import monotonic

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netkiln.protocol.names import ModelRef
from netkiln_core.runtime.stopping import current_stopper
from netkiln_service.metrics import ModelMetrics
from netkiln_service.serving.batcher import WATCH_EVERY_S, Batcher, Lane, RequestPlan
from netkiln_service.serving.callers import ask


class Doubler:
    """Batches for a model that doubles its input, fails on a negative value, and waits while `release` is clear."""

    def __init__(self, max_rows=64, max_requests=100, merges=True):
        self.sizes = []  # The rows of each batch that has run.
        self.lanes = {}
        self.merges = merges
        self.release = threading.Event()
        self.release.set()
        self.batcher = Batcher(self.run, max_rows, max_requests, ModelMetrics(ModelRef("m", 1), "cpu"))

    def run(self, inputs, embedding):
        assert self.release.wait(10)
        self.sizes.append(len(inputs["x"]))
        if (inputs["x"] < 0).any():
            raise ValueError("negative")
        return [inputs["x"] * 2]

    def submit(self, x, caller):
        lane_shape = x.shape[1:] if self.merges else x.shape
        lane = self.lanes.setdefault(lane_shape, Lane({"x": x}, self.merges))
        plan = RequestPlan(lane, rows=len(x) if self.merges else 1, size_bytes=x.nbytes, encode=list)
        self.batcher.submit((plan, [x], caller, None))

    def ask(self, x):
        return ask(self.submit, x)

    def ask_all(self, requests):
        async def all_at_once():
            return await asyncio.gather(*map(self.ask, requests), return_exceptions=True)

        return asyncio.run(all_at_once())


@given(
    st.lists(st.tuples(st.integers(1, 8), st.integers(1, 3), st.booleans()), min_size=1, max_size=30),
    st.integers(8, 16),
    st.booleans(),
)
def test_each_request_gets_its_own_rows_or_its_own_error(forms, cap, merges):
    model = Doubler(cap, merges=merges)
    requests = [
        (np.arange(rows * width) + 100 * n + 1).reshape(rows, width) * (1 if good else -1)
        for n, (rows, width, good) in enumerate(forms)
    ]
    for request, answer in zip(requests, model.ask_all(requests), strict=True):
        if request.min() < 0:
            assert isinstance(answer, ValueError)
        else:
            np.testing.assert_array_equal(answer[0], request * 2)
    assert max(model.sizes) <= cap


@pytest.mark.parametrize(("merges", "sizes"), [(True, [10, 10]), (False, [1] * 20)])
def test_what_is_waiting_runs_as_one_batch_for_each_shape(merges, sizes):
    model = Doubler(merges=merges)
    model.ask_all([np.ones((1, 2)), np.ones((1, 3))] * 10)
    assert model.sizes == sizes


def test_a_full_queue_refuses_at_once():
    answers = Doubler(max_requests=5).ask_all([np.ones(1)] * 8)
    assert [getattr(answer, "reason", None) for answer in answers] == [None] * 5 + ["OVERLOADED"] * 3


def test_a_slow_model_stalls_no_other_and_cancelled_or_expired_requests_never_run():
    slow = Doubler()
    failures = []

    class CallerWithShortDeadline:
        deadline = monotonic() + 0.01
        fail = failures.append

    async def scenario():
        slow.release.clear()
        running = slow.ask(np.ones(1))
        await asyncio.sleep(0.05)
        slow.ask(np.ones(5)).cancel()
        slow.submit(np.ones(7), CallerWithShortDeadline())
        kept = slow.ask(np.ones(3))
        await Doubler().ask(np.ones(1))
        slow.release.set()
        await asyncio.gather(running, kept)

    asyncio.run(scenario())
    assert slow.sizes == [1, 3] and [error.code for error in failures] == ["DEADLINE_EXCEEDED"]


@pytest.mark.parametrize("leaving", [1, 2])
def test_a_merged_batch_is_stopped_only_when_all_of_its_callers_have_gone(leaving):
    stoppers = []

    class Watched(Doubler):
        def run(self, inputs, embedding):
            stoppers.append(current_stopper.get())
            return super().run(inputs, embedding)

    async def scenario():
        model = Watched()
        model.release.clear()
        answers = [model.ask(np.ones(1)), model.ask(np.ones(1))]
        while not stoppers:
            await asyncio.sleep(0.01)
        for answer in answers[:leaving]:
            answer.cancel()
        await asyncio.sleep(2 * WATCH_EVERY_S)
        model.release.set()
        return await asyncio.gather(*answers[leaving:])

    assert asyncio.run(scenario()) == [[2]] * (2 - leaving)
    assert bool(stoppers[0].error) == (leaving == 2)
