"""Model versions and their aliases."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

from sqlalchemy import Connection, Table, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError

from netkiln.errors import AlreadyExists, FailedPrecondition, InvalidInput, NotFound, Unavailable, quoted_list
from netkiln.protocol.metric_text import headline
from netkiln.protocol.names import DEFAULT_ALIAS, ModelRef
from netkiln.protocol.version_files import BUNDLE_FILE, GRAPH_FILE, MANIFEST_FILE, SERVED_FILE
from netkiln.v1.models_pb2 import Manifest, ModelVersion
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.pipeline import Version
from netkiln_core.store import orphaned_files
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.database import Database, now, page, timestamp
from netkiln_core.store.formats import FORMAT, manifest_json, upgrade
from netkiln_core.store.inputs import refuse_if_needed
from netkiln_core.store.stored_version import StoredVersion, record_checksums
from netkiln_core.store.tables import aliases, models, previous_aliases, versions


class StagedVersion(NamedTuple):
    """A version's files, written but not yet given a number."""

    folder: str
    manifest: Manifest


class PublishedVersion(NamedTuple):
    version: int
    promoted: bool
    """Whether it became the default."""
    warnings: list[ResultWarning]


class Snapshot(NamedTuple):
    """All versions and aliases at one moment, which is what a serving process needs to route requests."""

    versions: frozenset[ModelRef]
    aliases: Mapping[ModelRef, Mapping[int, float]]
    """The weight of each version behind each alias."""


class ModelStore:
    def __init__(self, database: Database, artifacts: Artifacts) -> None:
        self._database = database
        self._artifacts = artifacts

    def stage(self, manifest: Manifest, files: Mapping[str, bytes]) -> StagedVersion:
        """Writes a version's files. They count as orphaned until `publish` gives them a version number."""
        manifest.format = FORMAT
        record_checksums(manifest, files)
        folder = f"models/{secrets.token_hex(12)}"
        with self._database.write() as connection:
            orphaned_files.mark(connection, folder)
        try:
            for name, content in {**files, MANIFEST_FILE: manifest_json(manifest)}.items():
                self._artifacts.put(f"{folder}/{name}", BytesIO(content))
        except OSError:
            self.discard(folder)
            raise
        return StagedVersion(folder, manifest)

    def discard(self, folder: str) -> None:
        """Deletes staged files, unless they have been published. If the database is down, clean-up does so later."""
        with suppress(Unavailable):
            orphaned_files.remove(self._database, self._artifacts, folder)

    def add(self, name: str, staged: StagedVersion, promote: bool, request_id: str) -> ModelVersion:
        """Publishes an imported version. Repeating a `request_id` returns the version that it first made."""
        try:
            with self._database.write() as connection:
                published = publish(connection, name, staged, promote, request_id=request_id or None)
        except IntegrityError:
            return self._earlier_import(name, staged, request_id)
        added = self.get(ModelRef(name, published.version))
        added.warnings.extend(published.warnings)
        return added

    def _earlier_import(self, name: str, staged: StagedVersion, request_id: str) -> ModelVersion:
        """Discards `staged`, and returns the version that has this `request_id` if it is the same model."""
        with self._database.read() as connection:
            earlier = connection.execute(versions.select().where(versions.c.request_id == request_id)).one()
        earlier_graph = self._artifacts.read(f"{earlier.folder}/{GRAPH_FILE}")
        staged_graph = self._artifacts.read(f"{staged.folder}/{GRAPH_FILE}")
        self.discard(staged.folder)
        if earlier.name != name or earlier_graph != staged_graph:
            raise AlreadyExists(
                "REQUEST_ID_REUSED", f"request_id {request_id!r} made {earlier.name}:{earlier.version}. Use a new id."
            ) from None
        return self.get(ModelRef(name, earlier.version))

    def version(self, ref: ModelRef) -> Version:
        """What a pipeline is made from. Its name has the version's number, even if `ref` is an alias."""
        found = self.get(ref)
        exact = ModelRef(found.name, found.version)
        return Version(str(exact), found.manifest, lambda file: self.read(exact, file))

    def graph(self, ref: ModelRef) -> bytes:
        """The ONNX graph to serve. An imported model may have an adapted copy, which is then preferred."""
        stored = self._stored(ref)
        if not stored.manifest.task:
            with suppress(NotFound):
                return stored.read(SERVED_FILE)
        return stored.read(GRAPH_FILE)

    def read(self, ref: ModelRef, file: str) -> bytes:
        return self._stored(ref).read(file)

    def _stored(self, ref: ModelRef) -> StoredVersion:
        with self._database.read() as connection:
            row = find_version(connection, ref)
        if row.manifest.format > FORMAT:
            raise FailedPrecondition("NEWER_FORMAT", f"A newer netkiln made {ref}. Upgrade netkiln.")
        return StoredVersion(self._artifacts, ModelRef(row.name, row.version), row.folder, row.manifest)

    def get(self, ref: ModelRef) -> ModelVersion:
        with self._database.read() as connection:
            return _to_versions(connection, [find_version(connection, ref)])[0]

    def open(self, ref: ModelRef, file: str = GRAPH_FILE) -> BinaryIO:
        stored = self._stored(ref)
        return stored.bundle() if file == BUNDLE_FILE else stored.open(file)

    def page(self, size: int, token: str, name: str = "") -> tuple[list[ModelVersion], str]:
        """A page of versions, without the large fields of their manifests, and the next page's token."""
        conditions = [versions.c.name == name] if name else []
        with self._database.read() as connection:
            rows, next_token = page(connection, versions, size, token, *conditions)
            found = _to_versions(connection, rows)
        for version in found:
            for field in ("classes", "per_class", "table", "readings", "vocabulary", "target_vocabulary"):
                version.manifest.ClearField(field)
        return found, next_token

    def snapshot(self) -> Snapshot:
        weights_by_alias: dict[ModelRef, dict[int, float]] = {}
        with self._database.read() as connection:
            for row in connection.execute(aliases.select()):
                weights = weights_by_alias.setdefault(ModelRef(row.name, alias=row.alias), {})
                weights[row.version] = row.weight
            rows = connection.execute(select(versions.c.name, versions.c.version))
            refs = frozenset(ModelRef(row.name, row.version) for row in rows)
        return Snapshot(refs, weights_by_alias)

    def set_alias(self, name: str, alias: str, weights: Mapping[int, float]) -> list[ResultWarning]:
        """Splits an alias's traffic among versions by `weights`. With no weights, removes the alias."""
        if not weights and alias == DEFAULT_ALIAS:
            raise InvalidInput("BAD_ALIAS", f"The alias {DEFAULT_ALIAS!r} can be moved, but not removed.")
        with self._database.write() as connection:
            _lock_model(connection, name)
            # find_version raises if a version to point at, or the alias to remove, does not exist.
            for version in weights:
                find_version(connection, ModelRef(name, version))
            if not weights:
                find_version(connection, ModelRef(name, alias=alias))
            return _move_alias(connection, name, alias, weights)

    def previous_weights(self, name: str, alias: str) -> dict[int, float]:
        """Where an alias pointed before its last change, for a rollback."""
        with self._database.read() as connection:
            find_version(connection, ModelRef(name, alias=alias))
            weights = _alias_weights(connection, previous_aliases, name, alias)
            if not weights:
                raise FailedPrecondition(
                    "NO_ROLLBACK", f"{name}@{alias} has never been moved, or what it pointed at has been deleted."
                )
        return weights

    def delete(self, ref: ModelRef) -> None:
        """Deletes one version, or every version and alias of a model if `ref` has no version number."""
        if ref.alias:
            raise InvalidInput("BAD_NAME", f"{ref} is an alias. Delete NAME:VERSION, or NAME for every version.")
        chosen = [versions.c.name == ref.name]
        if ref.version is not None:
            chosen.append(versions.c.version == ref.version)
        with self._database.write(use_reserve=True) as connection:
            _lock_model(connection, ref.name)
            found = _to_versions(connection, [find_version(connection, ref)])[0]
            if ref.version and found.aliases:
                raise FailedPrecondition(
                    "IN_USE",
                    f"The alias {found.aliases[0]!r} points at {ref}. Move the alias, or delete all of {ref.name}.",
                )
            rows = connection.execute(versions.select().where(*chosen).with_for_update()).all()
            refuse_if_needed(connection, [str(ModelRef(row.name, row.version)) for row in rows])
            if not ref.version:
                connection.execute(aliases.delete().where(aliases.c.name == ref.name))
            connection.execute(versions.delete().where(*chosen))
            for row in rows:
                orphaned_files.mark(connection, row.folder)
        for row in rows:
            self.discard(row.folder)


def publish(
    connection: Connection,
    name: str,
    staged: StagedVersion,
    promote: bool,
    *,
    job_id: str | None = None,
    request_id: str | None = None,
) -> PublishedVersion:
    """Makes staged files the model's next version. It becomes the default if `promote`, or if there is no alias yet."""
    orphaned_files.keep(connection, staged.folder)
    version = _next_version_number(connection, name)
    connection.execute(
        versions.insert().values(
            name=name,
            version=version,
            folder=staged.folder,
            manifest=staged.manifest,
            job_id=job_id,
            request_id=request_id,
            created=now(connection),
        )
    )
    if not promote and _has_aliases(connection, name):
        return PublishedVersion(version, promoted=False, warnings=[])
    warnings = _move_alias(connection, name, DEFAULT_ALIAS, {version: 1})
    return PublishedVersion(version, promoted=True, warnings=warnings)


def _next_version_number(connection: Connection, name: str) -> int:
    """Creates the model's row or increments its counter. Either way the row stays locked for the transaction."""
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert = dialect.insert(models).values(name=name, last_version=1)
    upsert = insert.on_conflict_do_update(index_elements=["name"], set_={"last_version": models.c.last_version + 1})
    return int(connection.execute(upsert.returning(models.c.last_version)).scalar_one())


def _has_aliases(connection: Connection, name: str) -> bool:
    return connection.execute(aliases.select().where(aliases.c.name == name)).first() is not None


def find_version(connection: Connection, ref: ModelRef, *, lock: bool = False) -> Any:
    """A version's row. An alias that splits its traffic resolves to the version with the largest weight."""
    number: Any = ref.version
    if number is None:
        targets = select(aliases.c.version).filter_by(name=ref.name, alias=ref.alias or DEFAULT_ALIAS)
        number = targets.order_by(aliases.c.weight.desc(), aliases.c.version).limit(1).scalar_subquery()
    query = versions.select().where(versions.c.name == ref.name, versions.c.version == number)
    if lock:
        query = query.with_for_update()
    row = connection.execute(query).first()
    if not row:
        raise _not_found(connection, ref)
    return row


def _not_found(connection: Connection, ref: ModelRef) -> NotFound:
    """An error that lists the versions or models that do exist."""
    same_name = select(versions.c.version).where(versions.c.name == ref.name).order_by(versions.c.version.desc())
    if numbers := connection.execute(same_name).scalars().all():
        return NotFound(
            "MODEL_NOT_FOUND", f"There is no {ref}. The versions of {ref.name} are: {quoted_list(numbers)}."
        )
    names = connection.execute(select(versions.c.name).distinct().order_by(versions.c.name)).scalars().all()
    hint = f"The models are: {quoted_list(names)}." if names else "Train one first."
    return NotFound("MODEL_NOT_FOUND", f"There is no model {ref.name!r}. {hint}")


def _lock_model(connection: Connection, name: str) -> None:
    connection.execute(models.select().where(models.c.name == name).with_for_update())


def _move_alias(connection: Connection, name: str, alias: str, weights: Mapping[int, float]) -> list[ResultWarning]:
    """Points an alias at versions, or with no weights removes it. Returns a warning if it leaves a version."""
    total_weight = sum(weights.values())
    new_weights = {version: weight / total_weight for version, weight in weights.items()}
    old_weights = _alias_weights(connection, aliases, name, alias)
    if new_weights == old_weights:
        return []
    _write_alias_weights(connection, aliases, name, alias, new_weights)
    if not new_weights:  # A removed alias cannot be rolled back.
        _write_alias_weights(connection, previous_aliases, name, alias, {})
        return []
    _write_alias_weights(connection, previous_aliases, name, alias, old_weights)
    replaced_versions = old_weights.keys() - new_weights.keys()
    if not replaced_versions:
        return []
    old = _describe_with_scores(connection, name, replaced_versions)
    new = _describe_with_scores(connection, name, new_weights)
    ref = ModelRef(name, alias=alias)
    message = f"{ref} has moved from {old} to {new}. To undo that, run: netkiln models alias {ref} --rollback"
    return [ResultWarning(reason="PROMOTED", message=message)]


def _describe_with_scores(connection: Connection, name: str, numbers: Iterable[int]) -> str:
    descriptions = []
    for number in sorted(numbers):
        ref = ModelRef(name, number)
        score = headline(find_version(connection, ref).manifest.metrics) or "no score"
        descriptions.append(f"{ref} ({score})")
    return " and ".join(descriptions)


def _write_alias_weights(
    connection: Connection, table: Table, name: str, alias: str, weights: Mapping[int, float]
) -> None:
    connection.execute(table.delete().filter_by(name=name, alias=alias))
    for version, weight in weights.items():
        connection.execute(table.insert().values(name=name, alias=alias, version=version, weight=weight))


def _alias_weights(connection: Connection, table: Table, name: str, alias: str) -> dict[int, float]:
    return {row.version: row.weight for row in connection.execute(table.select().filter_by(name=name, alias=alias))}


def _to_versions(connection: Connection, rows: Sequence[Any]) -> list[ModelVersion]:
    """Converts rows to messages, each with its upgraded manifest and the aliases that point at it."""
    for row in rows:
        upgrade(row.manifest)
    found = {
        (row.name, row.version): ModelVersion(
            name=row.name,
            version=row.version,
            job_id=row.job_id,
            create_time=timestamp(row.created),
            manifest=row.manifest,
            warnings=row.manifest.warnings,
        )
        for row in rows
    }
    names = {row.name for row in rows}
    for target in connection.execute(aliases.select().where(aliases.c.name.in_(names)).order_by(aliases.c.alias)):
        if version := found.get((target.name, target.version)):
            version.aliases.append(target.alias)
            version.traffic[target.alias] = target.weight
    return list(found.values())
