"""The Models service: versions, their files and their aliases."""

import math
from asyncio import to_thread
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import BinaryIO

from google.protobuf.empty_pb2 import Empty

from netkiln.errors import InvalidInput
from netkiln.protocol.limits import MAX_BUNDLE_BYTES
from netkiln.protocol.names import DEFAULT_ALIAS, ModelRef, check_name, check_request_id
from netkiln.protocol.version_files import BUNDLE_FILE, GRAPH_FILE
from netkiln.v1 import models_pb2 as pb
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.store import Store
from netkiln_core.store.models import StagedVersion
from netkiln_service import metrics
from netkiln_service.importing import check_in_subprocess
from netkiln_service.model_details import model_details
from netkiln_service.servicers.downloads import DOWNLOADS, send_file
from netkiln_service.servicers.uploads import receive_file
from netkiln_service.serving.catalog import Catalog
from netkiln_service.work_queues import WorkQueue

IMPORTS = WorkQueue("imports", threads=2, max_waiting=32)
BUNDLING = WorkQueue("exports of bundles", threads=2, max_waiting=32)
INSPECTIONS = WorkQueue("inspections of models", threads=2, max_waiting=64)


class Models:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._settings = store.settings
        self._models = store.models
        self._catalog = catalog

    async def Get(self, request: pb.GetModelRequest) -> pb.ModelVersion:
        version = await to_thread(self._models.get, ModelRef.parse(request.model))
        if model := self._catalog.loaded.get(ModelRef(version.name, version.version)):
            version.device = model.device
        return version

    async def List(self, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        name = check_name(request.name) if request.name else ""
        found, token = await to_thread(self._models.page, request.page_size, request.page_token, name)
        return pb.ListModelsResponse(versions=found, next_page_token=token)

    async def Inspect(self, request: pb.GetModelRequest) -> pb.ModelDetails:
        return await INSPECTIONS.run(model_details, self._models, await self._resolve_version(request))

    async def Usage(self, request: pb.GetModelRequest) -> pb.ModelUsage:
        metrics.ModelMetrics.flush_all()
        return await to_thread(metrics.usage, await self._resolve_version(request))

    async def Import(self, chunks: AsyncIterator[pb.ImportModelRequest]) -> pb.ModelVersion:
        async with receive_file(chunks, MAX_BUNDLE_BYTES) as (first, file):
            name = check_name(first.name)
            request_id = check_request_id(first.request_id)
            staged = await IMPORTS.run(self._check_and_stage, first, file)
        version = await to_thread(self._models.add, name, staged, first.promote, request_id)
        await self._catalog.changed()
        return version

    def Download(self, request: pb.DownloadModelRequest) -> AsyncIterator[pb.FileChunk]:
        open_file = partial(self._models.open, ModelRef.parse(request.model), request.file or GRAPH_FILE)
        return send_file(open_file, BUNDLING if request.file == BUNDLE_FILE else DOWNLOADS)

    async def SetAlias(self, request: pb.SetAliasRequest) -> pb.SetAliasResponse:
        weights = _checked_weights(request)
        warnings = await self._move_alias(check_name(request.name), check_name(request.alias, "an alias"), weights)
        return pb.SetAliasResponse(warnings=warnings)

    async def RollBack(self, request: pb.RollBackRequest) -> pb.RollBackResponse:
        name = check_name(request.name)
        alias = check_name(request.alias or DEFAULT_ALIAS, "an alias")
        weights = await to_thread(self._models.previous_weights, name, alias)
        await self._move_alias(name, alias, weights)
        targets = [{"version": version, "weight": weight} for version, weight in sorted(weights.items())]
        return pb.RollBackResponse(targets=targets)

    async def Delete(self, request: pb.DeleteModelRequest) -> Empty:
        await to_thread(self._models.delete, ModelRef.parse(request.model))
        await self._catalog.changed()
        return Empty()

    def _check_and_stage(self, request: pb.ImportModelRequest, file: BinaryIO) -> StagedVersion:
        """One piece of work, so that a checked model never waits in a queue with its files in memory."""
        manifest, files = check_in_subprocess(file, self._settings)
        if request.classes and (manifest.task or manifest.classes):
            raise InvalidInput("BAD_LABELS", "The bundle has all that its model needs. Leave the classes out.")
        manifest.classes.extend(request.classes)
        return self._models.stage(manifest, files)

    async def _resolve_version(self, request: pb.GetModelRequest) -> ModelRef:
        version = await self.Get(request)
        return ModelRef(version.name, version.version)

    async def _move_alias(self, name: str, alias: str, weights: Mapping[int, float]) -> list[ResultWarning]:
        await self._catalog.load(name, weights)  # If a version cannot be loaded, this raises before the alias moves.
        warnings = await to_thread(self._models.set_alias, name, alias, weights)
        await self._catalog.changed()
        return warnings


def _checked_weights(request: pb.SetAliasRequest) -> dict[int, float]:
    """The weight of each version that is to get traffic."""
    weights = {target.version: target.weight if target.HasField("weight") else 1 for target in request.targets}
    if len(weights) < len(request.targets):
        raise InvalidInput("BAD_ALIAS", "A version is named twice.")
    if weights and not (min(weights.values()) >= 0 and 0 < sum(weights.values()) < math.inf):
        raise InvalidInput("BAD_ALIAS", "Weights must be finite and not negative, and one must be above zero.")
    return {version: weight for version, weight in weights.items() if weight > 0}
