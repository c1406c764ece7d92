"""PyTorch's idle threads give their cores up while other processes need them."""

import json
import os
import subprocess
import sys

import pytest

# The processor time of operations with pauses between them, in which the other thread either spins or sleeps.
MEASURE = """
import json, time, torch
from netkiln_workers.training.machine_load import brief_spinning

def processor_s():
    values, start = torch.ones(100_000), time.process_time()
    for _ in range(60):
        values.mul_(1)
        time.sleep(0.004)
    return time.process_time() - start

before = processor_s()
with brief_spinning():
    time.sleep(0.1)
    during = processor_s()
time.sleep(0.1)
print(json.dumps([before, during, processor_s()]))
"""


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores")
def test_idle_threads_spin_only_outside_the_block():
    variables = os.environ | {"OMP_NUM_THREADS": "2"}
    output = subprocess.run([sys.executable, "-c", MEASURE], env=variables, capture_output=True, check=True).stdout
    before, during, after = json.loads(output)
    assert during < min(before, after) / 2
