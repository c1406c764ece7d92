"""API keys. They are long and random, so a plain hash is enough to store."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from netkiln.errors import AlreadyExists, InvalidInput, NotFound, quoted_list
from netkiln.protocol.names import SCOPES, check_name
from netkiln.v1.keys_pb2 import Key
from netkiln_core.store.database import Database, now, timestamp
from netkiln_core.store.tables import keys

BOOTSTRAP_KEY_NAME = "bootstrap"


def hash_secret(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


class KeyStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, scopes: Sequence[str]) -> Key:
        """Makes a key. Only this reply holds its secret. The name of a revoked key can be used again."""
        unknown_scopes = set(scopes) - set(SCOPES)
        if not scopes or unknown_scopes:
            raise InvalidInput("BAD_SCOPE", f"A key needs one or more of the scopes {quoted_list(SCOPES)}.")
        check_name(name, "a key")
        secret = f"nk_{secrets.token_urlsafe(32)}"
        try:
            with self._database.write() as connection:
                # A revoked bootstrap key keeps its row, or the next start of the service would create it again.
                is_replaceable = keys.c.revoked.is_not(None) & (keys.c.name != BOOTSTRAP_KEY_NAME)
                connection.execute(keys.delete().where(keys.c.name == name, is_replaceable))
                key = _to_key(_insert(connection, name, secret, scopes))
        except IntegrityError:
            raise AlreadyExists("KEY_EXISTS", f"There is a key {name!r}. Revoke it, or choose another name.") from None
        key.secret = secret
        return key

    def bootstrap(self, secret: str) -> None:
        """Makes `secret` an admin key named "bootstrap". If it is revoked, it stays so until the secret changes."""
        has_other_secret = keys.c.sha256 != hash_secret(secret.encode())
        with suppress(IntegrityError), self._database.write() as connection:  # The key may exist already.
            connection.execute(keys.delete().where(keys.c.name == BOOTSTRAP_KEY_NAME, has_other_secret))
            _insert(connection, BOOTSTRAP_KEY_NAME, secret, ["admin"])

    def all(self) -> list[Key]:
        with self._database.read() as connection:
            return list(map(_to_key, connection.execute(keys.select().order_by(keys.c.name))))

    def revoke(self, name: str) -> None:
        with self._database.write(use_reserve=True) as connection:
            check_name(name, "a key")
            row = connection.execute(keys.select().filter_by(name=name)).first()
            if not row:
                raise NotFound("KEY_NOT_FOUND", f"There is no key {name!r}.")
            connection.execute(keys.update().filter_by(name=name).values(revoked=row.revoked or now(connection)))

    def snapshot(self) -> dict[str, frozenset[str]]:
        """Each key's scopes, by its hash. A revoked one has none."""
        with self._database.read() as connection:
            rows = connection.execute(keys.select())
            return {row.sha256: frozenset(() if row.revoked else row.scopes.split(",")) for row in rows}


def _insert(connection: Connection, name: str, secret: str, scopes: Sequence[str]) -> Any:
    row = {
        "name": name,
        "sha256": hash_secret(secret.encode()),
        "scopes": ",".join(sorted(set(scopes))),
        "created": now(connection),
    }
    return connection.execute(keys.insert().values(row).returning(keys)).one()


def _to_key(row: Any) -> Key:
    return Key(
        name=row.name,
        scopes=row.scopes.split(","),
        create_time=timestamp(row.created),
        revoke_time=timestamp(row.revoked),
    )
