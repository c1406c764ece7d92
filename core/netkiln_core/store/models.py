"""Model versions and their aliases."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple, cast

from sqlalchemy import Connection, Table, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError

from netkiln.errors import AlreadyExists, FailedPrecondition, InvalidInput, NotFound, Unavailable, listing
from netkiln.protocol.metric_text import headline
from netkiln.protocol.names import DEFAULT_ALIAS, ModelRef
from netkiln.protocol.version_files import BUNDLE_FILE, GRAPH_FILE, MANIFEST_FILE, SERVED_FILE
from netkiln.v1.models_pb2 import Manifest, ModelVersion
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.store import orphaned_files
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.bundles import write_bundle
from netkiln_core.store.database import Database, now, page, timestamp
from netkiln_core.store.formats import FORMAT, manifest_json, upgrade
from netkiln_core.store.inputs import refuse_if_needed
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
    versions: frozenset[ModelRef]
    aliases: Mapping[ModelRef, Mapping[int, float]]
    """The weight of each version behind each alias."""


class ModelStore:
    def __init__(self, database: Database, artifacts: Artifacts) -> None:
        self._database = database
        self._artifacts = artifacts

    def stage(self, manifest: Manifest, files: Mapping[str, bytes]) -> StagedVersion:
        manifest.format = FORMAT
        folder = f"models/{secrets.token_hex(12)}"
        with self._database.write() as connection:
            orphaned_files.enter(connection, folder)
        try:
            for name, content in {**files, MANIFEST_FILE: manifest_json(manifest)}.items():
                self._artifacts.put(f"{folder}/{name}", BytesIO(content))
        except OSError:
            self.discard(folder)
            raise
        return StagedVersion(folder, manifest)

    def discard(self, folder: str) -> None:
        """Unless it is a version's. What cannot be removed now will be later."""
        with suppress(Unavailable):
            orphaned_files.remove(self._database, self._artifacts, folder)

    def add(self, name: str, staged: StagedVersion, promote: bool, request_id: str) -> ModelVersion:
        """Publishes a version that no job made. A repeated `request_id` gives the first one's version."""
        try:
            with self._database.write() as connection:
                version, _, warnings = publish(connection, name, staged, promote, request_id=request_id or None)
        except IntegrityError:
            with self._database.read() as connection:
                first = connection.execute(versions.select().where(versions.c.request_id == request_id)).one()
            version, warnings = first.version, []
            graphs = {self._artifacts.read(f"{one.folder}/{GRAPH_FILE}") for one in (first, staged)}
            self.discard(staged.folder)
            if first.name != name or len(graphs) > 1:
                raise AlreadyExists(
                    "REQUEST_ID_REUSED", f"request_id {request_id!r} made {first.name}:{version}. Use a new id."
                ) from None
        added = self.get(ModelRef(name, version))
        added.warnings.extend(warnings)
        return added

    def graph(self, ref: ModelRef) -> bytes:
        """What onnxruntime should run for a version."""
        with suppress(NotFound):
            if not self._find_readable_version(ref).manifest.task:
                return self.read(ref, SERVED_FILE)
        return self.read(ref, GRAPH_FILE)

    def read(self, ref: ModelRef, file: str) -> bytes:
        try:
            return self._artifacts.read_cached(f"{self._find_readable_version(ref).folder}/{file}")
        except FileNotFoundError:
            raise NotFound("FILE_NOT_FOUND", f"{ref} has no file {file!r}.") from None

    def _find_readable_version(self, ref: ModelRef) -> Any:
        with self._database.read() as connection:
            row = find_version(connection, ref)
        if row.manifest.format > FORMAT:
            raise FailedPrecondition("NEWER_FORMAT", f"A newer netkiln made {ref}. Upgrade netkiln.")
        return row

    def get(self, ref: ModelRef) -> ModelVersion:
        with self._database.read() as connection:
            return _to_versions(connection, [find_version(connection, ref)])[0]

    def open(self, ref: ModelRef, file: str = GRAPH_FILE) -> BinaryIO:
        row = self._find_readable_version(ref)
        if file == BUNDLE_FILE:
            return self._bundle(row)
        if file not in (names := self._artifacts.names(row.folder)):
            raise NotFound("FILE_NOT_FOUND", f"{ref} has no file {file[:80]!r}. It has: {listing(names) or 'none'}.")
        return self._artifacts.open(f"{row.folder}/{file}")

    def _bundle(self, row: Any) -> BinaryIO:
        upgrade(row.manifest)
        names = sorted(set(self._artifacts.names(row.folder)) - {MANIFEST_FILE})
        bundle = cast(BinaryIO, TemporaryFile())  # noqa: SIM115
        write_bundle(row.manifest, ((name, self._artifacts.open(f"{row.folder}/{name}")) for name in names), bundle)
        bundle.seek(0)
        return bundle

    def page(self, size: int, token: str, name: str = "") -> tuple[list[ModelVersion], str]:
        with self._database.read() as connection:
            rows, token = page(connection, versions, size, token, *([versions.c.name == name] if name else []))
            found = _to_versions(connection, rows)
        for version in found:
            for field in ("classes", "per_class", "table", "readings", "vocabulary", "target_vocabulary"):
                version.manifest.ClearField(field)
        return found, token

    def snapshot(self) -> Snapshot:
        weights: dict[ModelRef, dict[int, float]] = {}
        with self._database.read() as connection:
            for row in connection.execute(aliases.select()):
                weights.setdefault(ModelRef(row.name, alias=row.alias), {})[row.version] = row.weight
            numbers = connection.execute(select(versions.c.name, versions.c.version))
            return Snapshot(frozenset(ModelRef(*row) for row in numbers), weights)

    def set_alias(self, name: str, alias: str, weights: Mapping[int, float]) -> list[ResultWarning]:
        """Without `weights`, removes the alias."""
        if not weights and alias == DEFAULT_ALIAS:
            raise InvalidInput("BAD_ALIAS", f"The alias {DEFAULT_ALIAS!r} can be moved, but not removed.")
        with self._database.write() as connection:
            _lock_model(connection, name)
            for ref in [ModelRef(name, version) for version in weights] or [ModelRef(name, alias=alias)]:
                find_version(connection, ref)
            return _move_alias(connection, name, alias, weights)

    def previous_weights(self, name: str, alias: str) -> dict[int, float]:
        with self._database.read() as connection:
            find_version(connection, ModelRef(name, alias=alias))
            if not (weights := _alias_weights(connection, previous_aliases, name, alias)):
                raise FailedPrecondition(
                    "NO_ROLLBACK", f"{name}@{alias} has never been moved, or what it pointed at has been deleted."
                )
        return weights

    def delete(self, ref: ModelRef) -> None:
        if ref.alias:
            raise InvalidInput("BAD_NAME", f"{ref} is an alias. Delete NAME:VERSION, or NAME for every version.")
        chosen = [versions.c.name == ref.name, *([] if ref.version is None else [versions.c.version == ref.version])]
        with self._database.write() as connection:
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
                orphaned_files.enter(connection, row.folder)
        for row in rows:
            self.discard(row.folder)


def publish(
    connection: Connection, name: str, staged: StagedVersion, promote: bool, **origin: str | None
) -> PublishedVersion:
    """Gives staged files the next number."""
    orphaned_files.keep(connection, staged.folder)
    insert = (
        (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(models).values(name=name, last_version=1)
    )
    count = insert.on_conflict_do_update(index_elements=["name"], set_={"last_version": models.c.last_version + 1})
    version = connection.execute(count.returning(models.c.last_version)).scalar_one()
    row = {"name": name, "version": version, "created": now(connection), **origin, **staged._asdict()}
    connection.execute(versions.insert().values(row))
    promote = promote or not connection.execute(aliases.select().where(aliases.c.name == name)).first()
    warnings = _move_alias(connection, name, DEFAULT_ALIAS, {version: 1}) if promote else []
    return PublishedVersion(version, promote, warnings)


def find_version(connection: Connection, ref: ModelRef, *, lock: bool = False) -> Any:
    """An alias that shares its traffic stands for its heaviest version."""
    number: Any = ref.version
    if number is None:
        behind = select(aliases.c.version).filter_by(name=ref.name, alias=ref.alias or DEFAULT_ALIAS)
        number = behind.order_by(aliases.c.weight.desc(), aliases.c.version).limit(1).scalar_subquery()
    query = versions.select().where(versions.c.name == ref.name, versions.c.version == number)
    if row := connection.execute(query.with_for_update() if lock else query).first():
        return row
    same_name = select(versions.c.version).where(versions.c.name == ref.name).order_by(versions.c.version.desc())
    if numbers := connection.execute(same_name).scalars().all():
        raise NotFound("MODEL_NOT_FOUND", f"There is no {ref}. The versions of {ref.name} are: {listing(numbers)}.")
    names = connection.execute(select(versions.c.name).distinct().order_by(versions.c.name)).scalars().all()
    hint = f"The models are: {listing(names)}." if names else "Train one first."
    raise NotFound("MODEL_NOT_FOUND", f"There is no model {ref.name!r}. {hint}")


def _lock_model(connection: Connection, name: str) -> None:
    connection.execute(models.select().where(models.c.name == name).with_for_update())


def _move_alias(connection: Connection, name: str, alias: str, weights: Mapping[int, float]) -> list[ResultWarning]:
    """Warns if the alias thereby leaves a version."""
    weights = {version: weight / sum(weights.values()) for version, weight in weights.items()}
    if (before := _alias_weights(connection, aliases, name, alias)) == weights:
        return []
    for table, targets in ((aliases, weights), (previous_aliases, before if weights else {})):
        connection.execute(table.delete().filter_by(name=name, alias=alias))
        for version, weight in targets.items():
            connection.execute(table.insert().values(name=name, alias=alias, version=version, weight=weight))
    if not weights or not (replaced := before.keys() - weights.keys()):
        return []
    old, new = (_describe_with_scores(connection, name, numbers) for numbers in (replaced, weights))
    ref = ModelRef(name, alias=alias)
    message = f"{ref} has moved from {old} to {new}. To undo that, run: netkiln models alias {ref} --rollback"
    return [ResultWarning(reason="PROMOTED", message=message)]


def _describe_with_scores(connection: Connection, name: str, numbers: Iterable[int]) -> str:
    refs = [ModelRef(name, number) for number in sorted(numbers)]
    scores = [headline(find_version(connection, ref).manifest.metrics) or "no score" for ref in refs]
    return " and ".join(f"{ref} ({score})" for ref, score in zip(refs, scores, strict=True))


def _alias_weights(connection: Connection, table: Table, name: str, alias: str) -> dict[int, float]:
    return {row.version: row.weight for row in connection.execute(table.select().filter_by(name=name, alias=alias))}


def _to_versions(connection: Connection, rows: Sequence[Any]) -> list[ModelVersion]:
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
    pointers = aliases.select().where(aliases.c.name.in_({row.name for row in rows})).order_by(aliases.c.alias)
    for pointer in connection.execute(pointers):
        if version := found.get((pointer.name, pointer.version)):
            version.aliases.append(pointer.alias)
            version.traffic[pointer.alias] = pointer.weight
    return list(found.values())
