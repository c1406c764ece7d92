"""Real servers for the tests: netkiln, PostgreSQL and Redis, each on loopback and a port of its own."""

import glob
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import netkiln

COMMAND = [sys.executable, "-m", "netkiln"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)
    return value


def program(name, *folders):
    """A missing program skips the test, except in CI."""
    path = shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"]]))
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed.")
    return path


def environment(**settings):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("NETKILN_")}
    clean |= {"PYTHONTZPATH": "", "TZDIR": os.devnull}  # As on a host that has no time zone data of its own.
    return {**clean, **{f"NETKILN_{name.upper()}": str(value) for name, value in settings.items()}}


def run_cli(*arguments, status=0, **settings):
    done = subprocess.run([*COMMAND, *map(str, arguments)], env=environment(**settings), capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Server:
    """`netkiln up`, `serve` or `worker`. It keeps its ports when started again."""

    def __init__(self, home, command="up", variables=None, **settings):
        self.home, self.command, self.variables = home, command, variables or {}
        self.settings = {"home": home, "port": 0, "http_port": 0, "processes": 1, **settings}
        self.log = home / f"{command}.log"

    def start(self):
        with self.log.open("a") as log:
            env = environment(**self.settings) | self.variables
            self.process = psutil.Popen(
                [*COMMAND, self.command], env=env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        if self.command != "worker":
            ports = re.findall(r"127.0.0.1:(\d+)", self.process.stdout.readline())
            assert ports, self.log.read_text()
            self.settings.update(port=ports[0], http_port=ports[1])
            self.address, self.http_address = (f"127.0.0.1:{port}" for port in ports)
        return self

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status, once every process that the server started has gone too."""
        family = self.process.children(recursive=True) if is_alive(self.process) else []
        with suppress(psutil.NoSuchProcess):
            self.process.send_signal(number)
        status = self.process.wait(40)
        self.process.stdout.close()
        until(lambda: not any(map(is_alive, family)), 10)
        return status

    def child(self, module):
        def find():
            with suppress(psutil.NoSuchProcess):
                return next((one for one in self.process.children(recursive=True) if module in one.cmdline()), None)

        return until(find)

    def trainer(self):
        """The process that runs a job, or waits for one."""
        return until(lambda: next(iter(self.child("netkiln_workers.job_server").children()), None))

    def client(self, **options):
        return netkiln.Client(self.address, **options)

    def cli(self, *arguments, status=0):
        return run_cli(*arguments, status=status, address=self.address)

    def json(self, *arguments, status=0):
        return json.loads(self.cli(*arguments, "--json", status=status).stdout)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class Daemon:
    """A server that is ready once `probe` succeeds."""

    def __init__(self, command, probe, url, **options):
        self.command, self.probe, self.url, self.options = command, probe, url, options

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, **quiet, **self.options)
        until(lambda: subprocess.run(self.probe, **quiet).returncode == 0)
        return self

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(30)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


def redis_server():
    port = str(free_port())
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    return Daemon(command, [program("redis-cli"), "-p", port, "ping"], f"redis://127.0.0.1:{port}")


@contextmanager
def postgresql_server():
    initdb, postgres, ready = (
        program(name, *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True))
        for name in ("initdb", "postgres", "pg_isready")
    )
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, options.setdefault("user", "nobody"))
        create = [initdb, "-D", folder, "-U", "netkiln", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        where = ["-h", "127.0.0.1", "-p", str(free_port())]
        command = [postgres, "-D", folder, "-k", "", "-F", *where]
        with Daemon(command, [ready, *where], f"postgresql://netkiln@127.0.0.1:{where[-1]}", **options) as daemon:
            yield daemon
