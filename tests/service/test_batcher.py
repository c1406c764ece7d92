import asyncio
import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from netkiln_service.batcher import Batcher


def doubling(sizes):
    def run(inputs):
        sizes.append(len(inputs["x"]))
        if (inputs["x"] < 0).any():
            raise ValueError("negative")
        return [inputs["x"] * 2]

    return run


def ask(batcher, requests):
    async def all_at_once():
        return await asyncio.gather(*(batcher.predict({"x": x}) for x in requests), return_exceptions=True)

    return asyncio.run(all_at_once())


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.integers(1, 16))
def test_each_request_gets_its_own_rows_and_no_batch_passes_the_cap(counts, cap):
    sizes, requests = [], [np.arange(count) + 100 * n for n, count in enumerate(counts)]
    for request, [answer] in zip(requests, ask(Batcher(doubling(sizes), cap), requests), strict=True):
        np.testing.assert_array_equal(answer, request * 2)
    assert max(sizes) <= cap and sum(sizes) == sum(counts)


def test_what_is_waiting_runs_as_one_batch():
    sizes = []
    ask(Batcher(doubling(sizes), 64), [np.ones(1)] * 20)
    assert sizes == [20]


def test_a_bad_request_fails_alone():
    first, bad, last = ask(Batcher(doubling([]), 64), [np.ones(1), -np.ones(1), np.ones(2)])
    assert isinstance(bad, ValueError) and first[0].tolist() == [2] and last[0].tolist() == [2, 2]


def test_a_slow_model_stalls_no_other_and_an_abandoned_request_never_runs():
    release, sizes = threading.Event(), []

    def slow(inputs):
        assert release.wait(10)
        return doubling(sizes)(inputs)

    async def scenario():
        batcher = Batcher(slow, 64)
        running = asyncio.create_task(batcher.predict({"x": np.ones(1)}))
        await asyncio.sleep(0.05)
        abandoned, kept = (asyncio.create_task(batcher.predict({"x": np.ones(rows)})) for rows in (5, 3))
        await Batcher(doubling([]), 64).predict({"x": np.ones(1)})
        abandoned.cancel()
        release.set()
        await asyncio.gather(running, kept)

    asyncio.run(scenario())
    assert sizes == [1, 3]
