"""The long run of the fault suite, with two workers.

python -m benchmarks.faults [--embedded] [--s3] [--faults 200] [--jobs 100] [--seed 1]
"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.chaos import Chaos
from tests.support.cluster import aws_variables, s3_server
from tests.support.postgresql import replicated_postgresql
from tests.support.processes import redis_server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true", help="SQLite in place of PostgreSQL and Redis")
    parser.add_argument("--s3", action="store_true", help="artifacts on SeaweedFS in place of a folder")
    for name, default in {"faults": 200, "jobs": 100, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, start = parser.parse_args(), time.monotonic()
    with ExitStack() as stack:
        home, daemons, urls = Path(stack.enter_context(TemporaryDirectory())), {}, {}
        if not options.embedded:
            daemons = {
                "postgresql": stack.enter_context(replicated_postgresql()),
                "redis": stack.enter_context(redis_server()),
            }
            urls = {"database_url": daemons["postgresql"].url, "broker_url": daemons["redis"].url}
        if options.s3:
            daemons["s3"] = stack.enter_context(s3_server(aws_variables()))
        with Chaos(home, options.seed, daemons, **urls) as chaos:
            chaos.run(options.faults, options.jobs)
            reasons = chaos.check()
    print(
        f"{len(chaos.jobs)} jobs each ended once with the unbroken run's result, in {time.monotonic() - start:.0f} s."
    )
    print(f"Resumed after failing or being cancelled: {dict(reasons)}\nFaults: {dict(chaos.done)}")


if __name__ == "__main__":
    main()
