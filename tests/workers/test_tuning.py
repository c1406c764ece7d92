"""How long the result of autotuning is trusted."""

import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from netkiln_workers.training import machine_load, tuning
from tests.support.jobs import train

HOUR_S, DAY_S = 3600, 24 * 3600


@pytest.mark.parametrize(
    ("idle_cores", "still_used_s", "expired_s"),
    [(0, 60, 2 * HOUR_S), (64, 7 * DAY_S, 60 * DAY_S)],
    ids=["busy", "idle"],
)
def test_a_timing_expires_and_soon_if_the_machine_was_busy(store, monkeypatch, idle_cores, still_used_s, expired_s):
    def cpu_times():
        return SimpleNamespace(idle=idle_cores * time.monotonic())

    def slow_step(trainer):
        time.sleep(0.02)  # As when other processes have the cores.
        return 1.0

    clock, timing = Mock(wraps=time), Mock(side_effect=slow_step)
    monkeypatch.setattr(tuning, "_MIN_STEPS", 0)
    monkeypatch.setattr(tuning, "time", clock)
    monkeypatch.setattr(tuning, "_step_time_s", timing)
    monkeypatch.setattr(machine_load.psutil, "cpu_times", cpu_times)

    def times_the_step(after_s):
        clock.time.return_value = after_s
        timing.reset_mock()
        assert not train(store, spec={"network": {"hidden": [4]}, "epochs": 1, "device": "cpu"}).error.reason
        return timing.called

    assert [times_the_step(after_s) for after_s in (0, still_used_s, expired_s)] == [True, False, True]
    assert len(store.artifacts.names("tuning")) == 1
