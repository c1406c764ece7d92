"""A service and two workers that are given jobs and faults in a seeded order, and a check of how every job ended."""

import hashlib
import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

from netkiln import JobFailed, NetkilnError
from netkiln.v1.datasets_pb2 import UploadDatasetRequest
from netkiln_core.store.s3 import S3
from netkiln_workers.supervisor import HEARTBEAT_EVERY_S
from tests.support.checks import refused
from tests.support.cluster import aws_variables, kill
from tests.support.postgresql import Replicated, execute
from tests.support.processes import Server, is_alive, until
from tests.support.samples import digits

LEASE_S = 1.5
SPEC = {"network": {"hidden": [64], "dropout": 0.1}, "epochs": 20, "device": "cpu"}
MENDABLE = {"KEEPS_DYING", "DISK_FULL", "OUT_OF_MEMORY", "CANCELLED"}


@contextmanager
def small_disk(folder, size="200m"):
    """Says whether `folder` has a file system of its own, which only root can give it."""
    folder.mkdir()
    mounted = (
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True).returncode
        == 0
    )
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "-l", folder], check=True)


def fill_disk(folder):
    """Grows the file "filler" until not a byte is left."""
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


class Chaos(ExitStack):
    def __init__(self, home, seed, daemons=None, **settings):
        super().__init__()
        self.home, self.chance, self.daemons = home, random.Random(seed), daemons or {}
        self.artifacts, self.shared = home / "artifacts", home / "shared"
        self.settings = {"lease_s": LEASE_S, "checkpoint_s": 0.1, "allowed_roots": self.shared, **settings}
        self.jobs, self.live, self.done = [], [], Counter()

    def __enter__(self):
        try:
            return self._start()
        except BaseException:
            self.close()
            raise

    def _start(self):
        self.shared.mkdir()
        self.can_fill = self.enter_context(small_disk(self.artifacts))
        if s3 := self.daemons.get("s3"):
            variables = aws_variables() | {"AWS_ENDPOINT_URL": s3.url}
            self.settings |= {"artifacts_url": "s3://netkiln/artifacts", "variables": variables}
            files = S3(
                endpoint_url=s3.url, key=variables["AWS_ACCESS_KEY_ID"], secret=variables["AWS_SECRET_ACCESS_KEY"]
            )
            files.create_bucket_if_missing("netkiln")
        self.service = self.enter_context(Server(self.home, "serve", **self.settings))
        self.workers = [self.enter_context(Server(self.home, "worker", **self.settings)) for _ in range(2)]
        self.kiln = self.enter_context(self.service.client())
        x, y, *_ = digits()
        self.data = {"data": self.kiln.upload(x), "labels": self.kiln.upload(y)}
        rows = np.resize(x, (40_000, 64))
        parquet.write_table(pa.table({"n": np.arange(len(rows)), "image": list(rows)}), self.shared / "rows.parquet")
        self.expected = {}
        for kind in ("model", "output"):  # Job 0 makes the model, and job 1 uses it.
            self.submit().finish()
            self.expected[kind] = self.outcome(len(self.jobs) - 1)
        self.answer = self.kiln.predict("m0", x[:2])
        return self

    def submit(self):
        number = len(self.jobs)
        once = {"request_id": f"request-{number}"}
        if number % 2:
            uris = {"data": (self.shared / "rows.parquet").as_uri(), "output": (self.shared / f"{number}.csv").as_uri()}
            job = patiently(lambda: self.kiln.batch("m0:1", **uris, keep="n", shard_rows=15_000, **once))
        else:
            job = patiently(lambda: self.kiln.train(**self.data, name=f"m{number}", spec=SPEC, **once))
        self.jobs.append(job)
        self.live.append(job)
        return job

    def outcome(self, number):
        file = self.shared / f"{number}.csv"
        if number % 2 == 0:
            [model] = self.kiln.models(f"m{number}")
            file = self.home / "weights"
            patiently(lambda: model.export(file, "weights.safetensors"))
        return hashlib.sha256(file.read_bytes()).hexdigest()

    def run(self, faults, jobs, kinds=None):
        """Every kind of fault comes once before any comes again."""
        kinds = kinds or [name for name in dir(self) if name.startswith("fault_") and self.can(name)]
        rounds = chain.from_iterable(self.chance.sample(kinds, len(kinds)) for _ in count())
        for number in range(faults or len(kinds)):
            self.live = [job for job in self.live if patiently(job.refresh).state in ("QUEUED", "RUNNING")]
            while len(self.live) < 3 or len(self.jobs) < jobs * (number + 1) / (faults or len(kinds)):
                self.submit()
            time.sleep(self.chance.uniform(0.05, 0.5))
            getattr(self, kind := next(rounds))()
            self.done[kind.removeprefix("fault_")] += 1

    def can(self, fault):
        has_local_artifacts = "s3" not in self.daemons
        needs = {
            **{name: name in self.daemons for name in ("redis", "postgresql", "s3")},
            "fail_over": isinstance(self.daemons.get("postgresql"), Replicated),
            "disk": has_local_artifacts and self.can_fill,
            "checkpoint": has_local_artifacts,
            "publish": has_local_artifacts,
        }
        return all(has for word, has in needs.items() if word in fault)

    def check(self):
        """Returns how often each reason ended a job that then had to be resumed."""
        reasons = Counter()
        for number, job in enumerate(self.jobs):
            try:
                job.finish(timeout_s=60 + len(self.jobs))
            except JobFailed as failure:
                assert failure.reason in MENDABLE, failure
                assert not self.kiln.models(f"m{number}") and not (self.shared / f"{number}.csv").exists()
                reasons[failure.reason] += 1
                job.resume().finish(timeout_s=60 + len(self.jobs))
            events = list(job.events())
            assert [event.sequence for event in events] == list(range(1, len(events) + 1))
            assert [event.state == job.record.SUCCEEDED for event in events] == [False] * (len(events) - 1) + [True]
            assert self.outcome(number) == self.expected["output" if number % 2 else "model"], job
        assert len(self.kiln.jobs()) == len(self.jobs) and not list(self.shared.glob(".*"))
        assert len(self.kiln.datasets()) == 2
        return reasons

    def __exit__(self, *details):
        super().__exit__(*details)
        until(lambda: not any(map(self._is_ours, psutil.process_iter())), 10)

    def _is_ours(self, process):
        with suppress(psutil.Error):
            return is_alive(process) and process.environ().get("NETKILN_HOME") == str(self.home)

    def _trainers(self):
        return [worker.trainer() for worker in self.workers]

    def _kill_trainers_when(self, moment, name):
        trainers, give_up = self._trainers(), time.monotonic() + 2
        while not (hit := moment()) and time.monotonic() < give_up:
            pass
        for trainer in trainers if not hit else self._trainers():
            with suppress(psutil.NoSuchProcess):
                trainer.kill()
        self.done[f"({name} was under way)"] += bool(hit)

    def fault_kill_trainer(self):
        with suppress(psutil.NoSuchProcess):
            self.chance.choice(self._trainers()).kill()

    def fault_kill_in_checkpoint(self):
        before = {*self._drafts("jobs")}
        self._kill_trainers_when(lambda: {*self._drafts("jobs")} - before, "a checkpoint or a shard")

    def _drafts(self, folder):
        for above, _, names in os.walk(self.artifacts / folder):
            yield from (f"{above}/{name}" for name in names if name.endswith(".partial"))

    def fault_kill_in_export(self):
        def is_exporting():
            return any(job.refresh().state == "RUNNING" and job.record.progress.fraction == 1 for job in self.live)

        self._kill_trainers_when(lambda: patiently(is_exporting), "an export")

    def fault_kill_in_publish(self):
        def listed():
            return {*os.listdir(self.artifacts / "models"), *(one for one in os.listdir(self.shared) if one[0] == ".")}

        before = listed()
        self._kill_trainers_when(lambda: listed() - before, "a publish")

    def fault_kill_worker(self):
        (worker := self.chance.choice(self.workers)).stop(signal.SIGKILL)
        worker.start()

    def fault_kill_service(self):
        self.service.stop(signal.SIGKILL)
        self.service.start()

    def fault_terminate_worker(self):
        worker, start = self.chance.choice(self.workers), time.monotonic()
        worker.stop()
        assert time.monotonic() - start < 20
        worker.start()

    def fault_freeze_worker(self):
        process = self.chance.choice(self.workers).process
        family = [process, *process.children(recursive=True)]
        for action, pause_s in (("suspend", LEASE_S + 1), ("resume", 0)):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    getattr(member, action)()
            time.sleep(pause_s)

    def _restart(self, name):
        self._answers()
        self.daemons[name].stop()
        try:
            time.sleep(self.chance.uniform(0, 2))
            assert self.kiln.predict("m0", digits()[0][:2]) == self.answer
        finally:
            self.daemons[name].start()

    def _answers(self):
        assert patiently(lambda: self.kiln.predict("m0", digits()[0][:2])) == self.answer

    def fault_restart_redis(self):
        self._restart("redis")

    def fault_restart_postgresql(self):
        self._restart("postgresql")

    def fault_fail_over_postgresql(self):
        pair = self.daemons["postgresql"]
        self._answers()
        self._wait_for_heartbeats(pair.primary)  # A worker that is still starting would exit without a database.
        pair.refuse_writes()
        time.sleep(HEARTBEAT_EVERY_S + 0.5)  # So that each worker has a heartbeat refused.
        assert self.kiln.predict("m0", digits()[0][:2]) == self.answer
        pair.promote_standby()
        self._wait_for_heartbeats(pair.primary)
        pair.rebuild_standby()

    def _wait_for_heartbeats(self, primary):
        """Until each worker has sent a new one. A worker's name ends in its process id."""

        def heartbeats():
            return set(execute(f"{primary.url}/postgres", "SELECT split_part(name, '/', 2)::int, due FROM workers"))

        earlier, pids = heartbeats(), {worker.process.pid for worker in self.workers}
        until(lambda: pids <= {pid for pid, _ in heartbeats() - earlier})

    def fault_s3_outage(self):
        self._answers()
        s3 = self.daemons["s3"]
        kill(s3)
        try:
            self.submit()
            with patch("netkiln.client.channels.RETRY_S", 0), refused("S3_UNAVAILABLE") as caught:
                self.kiln.model("m0").export(self.home / "weights", "weights.safetensors")
            assert caught.value.code == "UNAVAILABLE"
            time.sleep(LEASE_S)
            assert self.kiln.predict("m0", digits()[0][:2]) == self.answer
        finally:
            s3.start()

    def fault_empty_redis(self):
        subprocess.run(["redis-cli", "-u", self.daemons["redis"].url, "flushall"], check=True, capture_output=True)

    def fault_fill_disk(self):
        fill_disk(self.artifacts)
        time.sleep(0.7)
        (self.artifacts / "filler").unlink()

    def fault_corrupt_checkpoint(self):
        with suppress(FileNotFoundError):
            for folder in self.artifacts.glob("jobs/*/checkpoints"):
                for newest in sorted(folder.glob("0*"))[-1:]:
                    os.truncate(newest, 100)
        self._kill_trainers_when(lambda: True, "a damaged checkpoint's job")

    def fault_break_upload(self):
        def chunks():
            yield from (UploadDatasetRequest(name="cut.csv", data=b"a,b\n1,2\n" * 1000) for _ in range(3))
            raise OSError("The client's disk failed.")

        with suppress(Exception):
            self.kiln._inner._channel._stub("Datasets.Upload")(chunks())

    def fault_run_out_of_memory(self):
        with suppress(psutil.NoSuchProcess):
            trainer = self.chance.choice(self._trainers())
            trainer.rlimit(resource.RLIMIT_AS, (trainer.memory_info().vms // 2,) * 2)
            time.sleep(1)
            trainer.kill()  # As the kernel would, if it has not failed by itself.

    def fault_cancel(self):
        with suppress(NetkilnError):
            self.chance.choice(self.live).cancel()


def patiently(call):
    """Waits out the time that a restarted part needs."""

    def tried():
        try:
            return [call()]
        except NetkilnError as error:
            if error.code != "UNAVAILABLE":
                raise

    return until(tried)[0]
