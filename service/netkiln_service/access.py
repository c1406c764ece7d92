"""Who may call what: the one check that both gRPC transports and HTTP make."""

from collections.abc import Mapping
from functools import lru_cache

from netkiln.errors import NotAllowed, Unauthenticated
from netkiln.protocol.names import SCOPES
from netkiln_core.store.keys import hash_secret

Needs = frozenset[str]
"""Any one of these scopes will do. None of them means that no key is needed."""

# By the start of a gRPC method's or a route's path. The longest match counts, and without one it takes admin.
_RULES: dict[str, tuple[str, ...] | None] = {
    "/grpc.health.v1.Health/": None,
    "/inference.GRPCInferenceService/ServerLive": None,
    "/inference.GRPCInferenceService/ServerReady": None,
    "/v2/health/": None,
    "/static/": None,
    "/grpc.reflection.": SCOPES,
    "/inference.GRPCInferenceService/": ("predict",),
    "/netkiln.v1.Predictions/": ("predict",),
    "/v2": ("predict",),
    "/netkiln.v1.Datasets/": ("train",),
    "/netkiln.v1.Jobs/": ("train",),
    "/netkiln.v1.Models/": ("train",),
    "/netkiln.v1.Models/Get": ("predict", "train"),
    "/netkiln.v1.Models/List": ("predict", "train"),
    "/netkiln.v1.Models/Delete": (),
    "/metrics": ("metrics",),
}


@lru_cache(256)
def accepted_scopes(path: str) -> Needs:
    scopes = _RULES.get(max(filter(path.startswith, _RULES), key=len, default=""), ())
    return frozenset(() if scopes is None or path == "/" else (*scopes, "admin"))


class Access:
    def __init__(self, keys: Mapping[str, frozenset[str]]) -> None:
        self._keys = keys
        self._seen: dict[bytes, frozenset[str]] = {}

    def update(self, keys: Mapping[str, frozenset[str]]) -> None:
        """A server that has had keys never opens again, even if its database is replaced."""
        if keys != self._keys:
            self._keys, self._seen = keys or {"": frozenset()}, {}

    def check(self, needs: Needs, authorization: bytes) -> None:
        if not (self._keys and needs):
            return
        if not (scopes := self._seen.get(authorization)):
            scheme, _, secret = authorization.partition(b" ")
            if scheme.lower() != b"bearer" or not (scopes := self._keys.get(hash_secret(secret))):
                problem = "The API key is not valid" if authorization else "This server needs an API key"
                raise Unauthenticated(
                    "BAD_KEY", f"{problem}. Set NETKILN_API_KEY, or send it as 'Authorization: Bearer KEY'."
                )
            self._seen[authorization] = scopes
        if scopes.isdisjoint(needs):
            raise NotAllowed(
                "MISSING_SCOPE", f"This call needs a key with the scope {' or '.join(sorted(needs, reverse=True))}."
            )
