"""Opens the ports, on loopback unless the operator says otherwise."""

import errno
import ipaddress
import socket

from netkiln.errors import FailedPrecondition
from netkiln.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_exposure(settings: Settings) -> None:
    if not (is_loopback(settings.host) or settings.trust_network):
        raise FailedPrecondition(
            "UNSAFE_HOST",
            f"Anyone who can reach {settings.host} could use and delete your models; pass --trust-network to allow it.",
        )


def listen(host: str, port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is already in use; stop what is using it, or choose another with {flag}."
            raise FailedPrecondition("PORT_IN_USE", message) from None
        raise FailedPrecondition("BAD_ADDRESS", f"netkiln cannot listen on {host} port {port}: {error}.") from None


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
