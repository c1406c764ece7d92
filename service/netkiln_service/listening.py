"""Opens the ports, on loopback unless the operator says otherwise."""

import errno
import ipaddress
import socket
import ssl

from netkiln.errors import FailedPrecondition
from netkiln_core.system.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_exposure(settings: Settings, has_keys: bool) -> None:
    if not (is_loopback(settings.host) or has_keys or settings.trust_network):
        raise FailedPrecondition(
            "UNSAFE_HOST",
            f"Anyone who can reach {settings.host} could use and delete your models; make a key first, with "
            "`netkiln keys create admin --scope admin --direct`, or pass --trust-network.",
        )


def tls_context(settings: Settings, clients: ssl.VerifyMode = ssl.CERT_REQUIRED) -> ssl.SSLContext | None:
    if not (settings.tls_cert or settings.tls_key or settings.tls_client_ca):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert or "", settings.tls_key or "", password="")
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
            context.verify_mode = clients
    except OSError:
        raise FailedPrecondition(
            "BAD_SETTING",
            "TLS needs NETKILN_TLS_CERT and NETKILN_TLS_KEY: a PEM certificate and its unencrypted key. Any "
            "NETKILN_TLS_CLIENT_CA must be PEM too.",
        ) from None
    return context


def open_ports(settings: Settings) -> list[socket.socket]:
    """The gRPC and HTTP listeners. Ports that were 0 in `settings` get their numbers."""
    listeners = [
        listen(settings.host, settings.port, "--port"),
        listen(settings.host, settings.http_port, "--http-port"),
    ]
    settings.port, settings.http_port = ports = [listener.getsockname()[1] for listener in listeners]
    if settings.processes == 1:
        return listeners
    for listener in listeners:  # Opened unshared first, to show that no other server has the ports.
        listener.close()
    return [listen(settings.host, port, "", shared=True) for port in ports]


def listen(host: str, port: int, flag: str, *, shared: bool = False) -> socket.socket:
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
