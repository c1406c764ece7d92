"""Authorisation by API key: the one check that both gRPC transports and HTTP make."""

from collections.abc import Mapping
from functools import lru_cache

from netkiln.errors import NotAllowed, Unauthenticated
from netkiln.protocol.names import SCOPES
from netkiln_core.store.keys import hash_secret

Scopes = frozenset[str]

_PUBLIC = None
_ADMIN_ONLY = ()
# The scopes other than admin that may call a gRPC method or an HTTP route, by the prefix of its path. The longest
# matching prefix applies, and a path with none is for admin only.
_SCOPES_BY_PREFIX: dict[str, tuple[str, ...] | None] = {
    "/grpc.health.v1.Health/": _PUBLIC,
    "/inference.GRPCInferenceService/ServerLive": _PUBLIC,
    "/inference.GRPCInferenceService/ServerReady": _PUBLIC,
    "/v2/health/": _PUBLIC,
    "/static/": _PUBLIC,
    "/grpc.reflection.": SCOPES,
    "/inference.GRPCInferenceService/": ("predict",),
    "/netkiln.v1.Predictions/": ("predict",),
    "/v2": ("predict",),
    "/netkiln.v1.Datasets/": ("train",),
    "/netkiln.v1.Jobs/": ("train",),
    "/netkiln.v1.Models/": ("train",),
    "/netkiln.v1.Models/Get": ("predict", "train"),
    "/netkiln.v1.Models/List": ("predict", "train"),
    "/netkiln.v1.Models/Delete": _ADMIN_ONLY,
    "/metrics": ("metrics",),
}


@lru_cache(256)
def accepted_scopes(path: str) -> Scopes:
    """A key needs any one of these scopes to call `path`. The set is empty if no key is needed."""
    matching_prefixes = [prefix for prefix in _SCOPES_BY_PREFIX if path.startswith(prefix)]
    longest_prefix = max(matching_prefixes, key=len, default="")
    scopes = _SCOPES_BY_PREFIX.get(longest_prefix, _ADMIN_ONLY)
    is_dashboard_page = path == "/"
    if scopes is None or is_dashboard_page:
        return frozenset()
    return frozenset([*scopes, "admin"])


class Access:
    """Checks callers' keys. While the server has no keys at all, every call is allowed."""

    def __init__(self, keys: Mapping[str, Scopes]) -> None:
        """`keys` has each key's scopes, by the hash of its secret."""
        self._keys = keys
        self._scopes_by_header: dict[bytes, Scopes] = {}  # Saves hashing the secret on every call.

    def update(self, keys: Mapping[str, Scopes]) -> None:
        if keys != self._keys:
            # A server that has had keys must stay closed even if its database is replaced by an empty one. It then
            # keeps a placeholder that no secret matches.
            self._keys = keys or {"": frozenset()}
            self._scopes_by_header = {}

    def check(self, accepted: Scopes, authorization: bytes) -> None:
        """Raises unless the Authorization header holds a key with one of the `accepted` scopes."""
        if not self._keys or not accepted:
            return
        scopes = self._scopes_by_header.get(authorization) or self._authenticate(authorization)
        if scopes.isdisjoint(accepted):
            alternatives = " or ".join(sorted(accepted, reverse=True))  # Reversed, so that admin comes last.
            raise NotAllowed("MISSING_SCOPE", f"This call needs a key with the scope {alternatives}.")

    def _authenticate(self, authorization: bytes) -> Scopes:
        scheme, _, secret = authorization.partition(b" ")
        scopes = self._keys.get(hash_secret(secret)) if scheme.lower() == b"bearer" else None
        if not scopes:  # A revoked key has no scopes.
            problem = "The API key is not valid" if authorization else "This server needs an API key"
            raise Unauthenticated(
                "BAD_KEY", f"{problem}. Set NETKILN_API_KEY, or send it as 'Authorization: Bearer KEY'."
            )
        self._scopes_by_header[authorization] = scopes
        return scopes
