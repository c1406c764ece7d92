"""A session's limits on time and memory."""

import numpy as np
import pytest

from netkiln_core.runtime.sessions import Session
from netkiln_core.system import machine
from netkiln_core.system.settings import Settings
from netkiln_service.buffers import BufferBudget
from tests.support.checks import refused
from tests.support.costly_graphs import ENDLESS, SUM_OF_ONES
from tests.support.graphs import graph

MIB = 1 << 20


def ones(mebibytes):
    return {"count": np.array([mebibytes * MIB // 4])}


def test_each_session_has_its_own_memory_limit_and_works_after_passing_it():
    small, large = Session(SUM_OF_ONES, run_bytes=8 * MIB), Session(SUM_OF_ONES, run_bytes=64 * MIB)
    with refused("OUT_OF_MEMORY", "NETKILN_RUN_MEMORY_BYTES"):
        small.run(ones(16))
    assert small.run(ones(4))[0] == MIB and large.run(ones(16))[0] == 4 * MIB


@pytest.mark.skipif(not machine.allocated_bytes(), reason="needs glibc")
def test_weights_that_outgrow_their_file_are_counted_and_leave_the_limit_in_force():
    layers = "".join(
        f"w{n} = ConstantOfShape<value = float[1] {{{n}}}>(shape) x{n + 1} = MatMul(x{n}, w{n}) " for n in range(32)
    )
    content = graph(f"(float[n, 256] x0) => (float[n, 256] x32) <int64[2] shape = {{256, 256}}> {{ {layers} }}")
    session = Session(content, run_bytes=6 * MIB)
    assert 8 * MIB <= session.size_bytes < 20 * MIB
    session.run({"x0": np.ones((1, 256), "f4")})
    with refused("OUT_OF_MEMORY"):
        session.run({"x0": np.ones((32_768, 256), "f4")})


def test_a_session_can_limit_the_time_of_runs_that_nobody_watches():
    session = Session(ENDLESS)
    session.max_run_s = 0.05
    with refused("RUN_TOO_LONG", "0.05 s"):
        session.run({"x": np.ones(1, "f4")})


def test_budgets_follow_the_container(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text(str(1024 * MIB))
    (tmp_path / "memory.current").write_text(str(1000 * MIB))
    (tmp_path / "memory.stat").write_text(f"anon 1\ninactive_file {200 * MIB}\nactive_file 0\n")
    settings = Settings(processes=1)
    assert (settings.model_budget_bytes, settings.run_budget_bytes) == (512 * MIB, 128 * MIB)
    assert BufferBudget(settings).max_bytes == 128 * MIB
    assert not machine.memory_is_nearly_full()
    (tmp_path / "memory.stat").write_text("anon 1\ninactive_file 0\nactive_file 0\n")
    assert machine.memory_is_nearly_full()
