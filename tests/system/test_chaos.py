import pytest

from tests.support.chaos import Chaos


@pytest.mark.timeout(240)
def test_every_job_ends_once_whatever_dies(tmp_path, backend, request):
    daemons = {name: request.getfixturevalue(name) for name in ("redis", "postgresql") if backend["broker_url"]}
    with Chaos(tmp_path, 0, daemons, **backend) as chaos:
        chaos.run(faults=0 if daemons else 7, jobs=6)  # 0 is each kind once.
        chaos.check()
