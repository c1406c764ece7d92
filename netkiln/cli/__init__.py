"""The `netkiln` command. Commands import what they need when they run, so that --help stays quick."""

import os
import warnings

import click

from netkiln.cli import (
    batch,
    datasets,
    demo,
    generation,
    jobs,
    keys,
    maintenance,
    models,
    predictions,
    servers,
    training,
)
from netkiln.cli.command import Group
from netkiln.errors import NetkilnWarning


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="netkiln")
def netkiln() -> None:
    """Data in, a served neural network out.

    Try `netkiln demo`. Then start a server with `netkiln up`; the other commands find it at NETKILN_ADDRESS, or else
    at localhost:50051.
    """


# --help lists the commands in this order.
for command in (
    servers.up,
    servers.serve,
    servers.worker,
    demo.demo,
    training.train,
    training.sweep,
    training.presets,
    training.evaluate,
    predictions.predict,
    generation.generate,
    batch.batch,
    datasets.datasets,
    jobs.jobs,
    models.models,
    keys.keys,
    maintenance.doctor,
    maintenance.migrate,
):
    netkiln.add_command(command)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's log repeats errors that the commands already report.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # Not needed: child processes always start with exec.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy does no heavy work here, and idle threads spin.
    warnings.simplefilter("ignore", NetkilnWarning)  # The commands print each result's warnings themselves.
    netkiln()
