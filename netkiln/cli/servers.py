"""The commands that run servers: `up`, `serve` and `worker`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import with_options
from netkiln.cli.options import home_option
from netkiln.errors import needs_extras

if TYPE_CHECKING:
    from netkiln_core.system.settings import Settings

READY = "netkiln is ready"

_SERVICE_OPTIONS = [
    home_option,
    click.option("--host", help="The address to listen on.  [default: 127.0.0.1]"),
    click.option("--port", type=click.IntRange(0, 65535), help="The gRPC port.  [default: 50051]"),
    click.option("--http-port", type=click.IntRange(0, 65535), help="The HTTP port.  [default: 8080]"),
    click.option(
        "--transport", type=click.Choice(["express", "grpcio"]), help="The gRPC implementation.  [default: express]"
    ),
    click.option(
        "--processes",
        type=click.IntRange(1),
        help="Serving processes.  [default: 1 for up; one per CPU, up to 8, for serve]",
    ),
    click.option("--tls-cert", metavar="FILE", help="A PEM certificate chain, for TLS on both ports."),
    click.option("--tls-key", metavar="FILE", help="The certificate's private key."),
    click.option("--tls-client-ca", metavar="FILE", help="For mutual TLS: the CA that signs clients' certificates."),
    click.option(
        "--trust-network", is_flag=True, default=None, help="Allow a --host other than loopback without API keys."
    ),
    click.option("--allow-root", "allowed_roots", multiple=True, metavar="DIR", help="Let clients name files in DIR."),
]


def _settings(flags: dict[str, Any]) -> "Settings":
    """Loads the settings, with the flags that were given overriding the environment, and starts logging."""
    from netkiln_core.system.logs import start_logging
    from netkiln_core.system.settings import Settings

    given = {name: value for name, value in flags.items() if value != ()}  # An unused repeatable flag is ().
    settings = Settings.load(**given)
    start_logging(settings.log_format)
    return settings


def _announce(grpc_address: str, http_address: str) -> None:
    click.echo(f"{READY}: gRPC on {grpc_address} and HTTP on {http_address} (open it for the dashboard)")


@click.command()
@with_options(_SERVICE_OPTIONS)
def up(**flags: Any) -> None:
    """Run the service and a worker on this machine."""
    with needs_extras("service,workers,cpu"):
        from netkiln_core.system.processes import supervised_child
        from netkiln_service.server import run_service
        from netkiln_workers.app import check_installed

        check_installed()
    settings = _settings(flags)
    settings.processes = settings.processes or 1  # The other cores are for training.
    with ExitStack() as children:

        def on_ready(grpc_address: str, http_address: str) -> None:
            children.enter_context(supervised_child("netkiln_workers.app", settings))
            _announce(grpc_address, http_address)

        run_service(settings, on_ready)


@click.command()
@with_options(_SERVICE_OPTIONS)
def serve(**flags: Any) -> None:
    """Run only the service: the API and predictions."""
    with needs_extras("service,cpu"):
        from netkiln_service.server import run_service
    run_service(_settings(flags), _announce)


@click.command()
@home_option
def worker(**flags: Any) -> None:
    """Run only a worker, which trains and evaluates."""
    with needs_extras("workers,cpu"):
        from netkiln_workers.app import check_installed, run_worker

        check_installed()
    run_worker(_settings(flags))
