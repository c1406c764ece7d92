"""Opens the ports, on loopback unless the operator says otherwise, and holds what their connections share."""

import errno
import ipaddress
import random
import socket
import ssl
from typing import NamedTuple

from netkiln.errors import FailedPrecondition
from netkiln_core.system.settings import Settings

HANDSHAKE_S = 10
# A stream's handler waits while more than this much of its output is unsent. It is small, so that a model soon stops
# writing text for a client that has stopped reading.
WRITE_AHEAD_BYTES = 1 << 14


class Listeners(NamedTuple):
    grpc: socket.socket
    http: socket.socket


def connection_lifetime_s(settings: Settings) -> float:
    """With jitter, so that clients which connected together do not all reconnect together."""
    return settings.connection_age_s * random.uniform(0.9, 1.1)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_exposure(settings: Settings, has_keys: bool) -> None:
    """Refuses to serve beyond this machine without API keys, unless the operator trusts the network."""
    if not (is_loopback(settings.host) or has_keys or settings.trust_network):
        raise FailedPrecondition(
            "UNSAFE_HOST",
            f"Anyone who can reach {settings.host} could use and delete your models; make a key first, with "
            "`netkiln keys create admin --scope admin --direct`, or pass --trust-network.",
        )


def tls_context(settings: Settings, verify_mode: ssl.VerifyMode = ssl.CERT_REQUIRED) -> ssl.SSLContext | None:
    """None if TLS is off. `verify_mode` applies to clients' certificates, if the settings name a CA for them."""
    if not (settings.tls_cert or settings.tls_key or settings.tls_client_ca):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert or "", settings.tls_key or "", password="")
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
            context.verify_mode = verify_mode
    except OSError:
        raise FailedPrecondition(
            "BAD_SETTING",
            "TLS needs NETKILN_TLS_CERT and NETKILN_TLS_KEY: a PEM certificate and its unencrypted key. Any "
            "NETKILN_TLS_CLIENT_CA must be PEM too.",
        ) from None
    return context


def open_ports(settings: Settings) -> Listeners:
    """Opens the first process's listeners. A port that is 0 in `settings` is replaced there by the one it got."""
    # Opened without SO_REUSEPORT first, since with it they would silently share the ports of another server.
    listeners = Listeners(
        grpc=_listen(settings.host, settings.port, "--port"),
        http=_listen(settings.host, settings.http_port, "--http-port"),
    )
    settings.port = listeners.grpc.getsockname()[1]
    settings.http_port = listeners.http.getsockname()[1]
    if settings.processes == 1:
        return listeners
    for listener in listeners:
        listener.close()
    return open_shared_ports(settings)


def open_shared_ports(settings: Settings) -> Listeners:
    """Listeners with SO_REUSEPORT, so that the kernel spreads connections over the service's processes."""
    return Listeners(
        grpc=_listen(settings.host, settings.port, "--port", shared=True),
        http=_listen(settings.host, settings.http_port, "--http-port", shared=True),
    )


def _listen(host: str, port: int, flag: str, *, shared: bool = False) -> socket.socket:
    """`flag` is the command-line option that sets this port, for the error message."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, reuse_port=shared)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is already in use; stop what is using it, or choose another with {flag}."
            raise FailedPrecondition("PORT_IN_USE", message) from None
        raise FailedPrecondition("BAD_ADDRESS", f"netkiln cannot listen on {host} port {port}: {error}.") from None


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
