"""`AsyncClient`, which defines every call of the SDK."""

import os
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self

from netkiln.client import predicting, streaming, uploads
from netkiln.client.channels import Channel, File
from netkiln.client.downloads import check_writable
from netkiln.client.jobs import AsyncJob, LocalOutput
from netkiln.client.models import AsyncModel, ModelBase
from netkiln.client.results import Generation, Prediction, Predictions
from netkiln.client.uploads import Data, OnProgress
from netkiln.protocol.names import DEFAULT_ALIAS, check_name, is_uri, output_format
from netkiln.v1 import datasets_pb2, jobs_pb2, keys_pb2, models_pb2
from netkiln.v1.predictions_pb2 import GenerateResponse
from netkiln.v1.warnings_pb2 import ResultWarning

SpecLike = Mapping[str, Any] | str | os.PathLike[str]
_MAX_PAGE_SIZE = 1000


class AsyncClient:
    """Talks to the server at `address`, or else NETKILN_ADDRESS, or else localhost:50051.

    It uses TLS if the address starts with tls://, or if any of the TLS files is given. An argument that is left out is
    read from the environment: NETKILN_CA_FILE, NETKILN_API_KEY, and for mutual TLS NETKILN_CERT_FILE and
    NETKILN_KEY_FILE.
    """

    def __init__(
        self,
        address: str | Channel | None = None,
        ca_file: File = None,
        *,
        api_key: str | None = None,
        cert_file: File = None,
        key_file: File = None,
    ) -> None:
        if isinstance(address, Channel):  # `Client` passes in its blocking channel.
            self._channel = address
        else:
            self._channel = Channel(address, ca_file, api_key, cert_file, key_file)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def train(
        self,
        /,
        data: Data,
        *,
        name: str,
        labels: Data = None,
        split: str = "",
        encoding: str = "",
        spec: SpecLike | None = None,
        promote: bool = False,
        request_id: str = "",
        on_upload: OnProgress | None = None,
        **settings: Any,
    ) -> AsyncJob:
        """Queues a training job. `spec` is a mapping or a YAML file, and `settings` such as epochs=5 override it."""
        from netkiln.client.spec_files import build_spec  # Imported late: pydantic is slow to load.

        work = jobs_pb2.Training(name=check_name(name), split=split, spec=build_spec(spec, settings), promote=promote)
        await self._upload_inputs(work, data, labels, encoding, on_upload)
        return await self._create_job(jobs_pb2.CreateJobRequest(request_id=request_id, training=work))

    async def sweep(
        self,
        /,
        data: Data,
        *,
        name: str,
        vary: Mapping[str, Any] = {},
        trials: int = 0,
        restarts: int = 0,
        prune: bool = True,
        labels: Data = None,
        split: str = "",
        encoding: str = "",
        spec: SpecLike | None = None,
        promote: bool = False,
        request_id: str = "",
        on_upload: OnProgress | None = None,
        **settings: Any,
    ) -> AsyncJob:
        """Like `train`, but tries variants. `vary` gives each spec key a list of values, or a (low, high) tuple."""
        from netkiln.client.spec_files import axis, build_spec

        training = jobs_pb2.Training(
            name=check_name(name), split=split, spec=build_spec(spec, settings), promote=promote
        )
        axes = [axis(key, choices) for key, choices in vary.items()]
        work = jobs_pb2.Sweep(training=training, axes=axes, trials=trials, restarts=restarts, no_pruning=not prune)
        await self._upload_inputs(work.training, data, labels, encoding, on_upload)
        return await self._create_job(jobs_pb2.CreateJobRequest(request_id=request_id, sweep=work))

    async def evaluate(
        self,
        model: str | ModelBase,
        data: Data,
        *,
        labels: Data = None,
        split: str = "",
        encoding: str = "",
        request_id: str = "",
        beams: int = 0,
        on_upload: OnProgress | None = None,
    ) -> AsyncJob:
        """Queues an evaluation job. Its `finish` returns the metrics."""
        await self.model(model)  # Fails on a misspelt name before the data is uploaded.
        work = jobs_pb2.Evaluation(model=str(model), split=split, beams=beams)
        await self._upload_inputs(work, data, labels, encoding, on_upload)
        return await self._create_job(jobs_pb2.CreateJobRequest(request_id=request_id, evaluation=work))

    async def quantise(
        self,
        model: str | ModelBase,
        data: Data,
        *,
        labels: Data = None,
        split: str = "",
        encoding: str = "",
        promote: bool = False,
        request_id: str = "",
        on_upload: OnProgress | None = None,
    ) -> AsyncJob:
        """Queues a job that publishes an int8 copy of a version, calibrated on `data`."""
        version = await self.model(model)
        work = jobs_pb2.Quantisation(model=str(version), split=split, promote=promote)
        await self._upload_inputs(work, data, labels, encoding, on_upload)
        return await self._create_job(jobs_pb2.CreateJobRequest(request_id=request_id, quantisation=work))

    async def batch(
        self,
        /,
        model: str | ModelBase,
        data: Data,
        *,
        output: str | os.PathLike[str],
        keep: str | Sequence[str] = (),
        overwrite: bool = False,
        encoding: str = "",
        request_id: str = "",
        on_upload: OnProgress | None = None,
        **settings: Any,
    ) -> AsyncJob:
        """Queues a job that predicts every row of `data`.

        If `output` is a URI, a worker writes it. If it is a local path, the job's `finish` downloads the output to it.
        `settings` are further fields of BatchPrediction, or fields of GenerateRequest.
        """
        batch_fields = jobs_pb2.BatchPrediction.DESCRIPTOR.fields_by_name
        batch_settings = {key: value for key, value in settings.items() if key in batch_fields}
        generation_settings = {key: value for key, value in settings.items() if key not in batch_fields}
        version = await self.model(model)
        work = jobs_pb2.BatchPrediction(model=str(version), overwrite=overwrite, **batch_settings)
        work.keep.extend([keep] if isinstance(keep, str) else map(str, keep))
        work.format = output_format(os.fspath(output))
        work.generation.CopyFrom(predicting.generate_request("", "", **generation_settings))
        if is_uri(output):
            work.output = str(output)
        else:
            check_writable(output, overwrite)
        if is_uri(data):
            work.uri = data
            work.encoding = encoding
        else:
            dataset = await uploads.upload(self._channel, data, on_upload, encoding, unread=True)
            work.dataset = dataset.id
        job = await self._create_job(jobs_pb2.CreateJobRequest(request_id=request_id, batch=work))
        if not is_uri(output):
            job.local_output = LocalOutput(output, overwrite)
        return job

    async def import_model(
        self,
        path: str | os.PathLike[str],
        *,
        name: str,
        classes: Sequence[str] = (),
        promote: bool = False,
        request_id: str = "",
        on_upload: OnProgress | None = None,
    ) -> AsyncModel:
        """Adds an ONNX file or a .kiln bundle as the next version of a model."""
        header = models_pb2.ImportModelRequest(
            name=check_name(name), classes=classes, promote=promote, request_id=request_id or str(uuid.uuid4())
        )
        record = await uploads.import_model(self._channel, path, header, on_upload)
        model = AsyncModel(self._channel, record)
        self._channel.warn_once(str(model), model.warnings)
        return model

    async def predict(
        self,
        model: str | ModelBase,
        inputs: Any,
        *,
        embedding: bool = False,
        top: int = 0,
        beams: int = 0,
        encoding: str = "",
        timeout_s: float | None = None,
    ) -> Predictions:
        """Predicts from texts, rows, a data frame, arrays, or files (paths, bytes, open files or Pillow images)."""
        return await predicting.predict(
            self._channel, str(model), inputs, timeout_s, encoding, embedding=embedding, top=top, beams=beams
        )

    def predict_stream(self, /, model: str | ModelBase, rows: Any, **options: Any) -> AsyncIterator[Prediction]:
        """Yields one prediction per row, in order, for an iterable of rows, Arrow batches or data frames.

        It reads only a few batches ahead of the predictions that have been consumed, so `rows` need not fit in memory.
        `options` are `batch_rows`, `embedding` and `top`.
        """
        return streaming.predict_stream(self._channel, str(model), rows, **options)

    def stream(self, /, model: str | ModelBase, prompt: Any = "", **settings: Any) -> AsyncIterator[GenerateResponse]:
        """Streams the text that the model generates for a prompt or a media file.

        `settings` are fields of GenerateRequest, and `timeout_s`.
        """
        return predicting.stream(self._channel, str(model), prompt, **settings)

    async def generate(self, /, model: str | ModelBase, prompt: Any = "", **settings: Any) -> Generation:
        """Like `stream`, but waits and returns the whole text."""
        return await predicting.generate(self._channel, str(model), prompt, **settings)

    async def upload(
        self, data: Data, on_progress: OnProgress | None = None, *, encoding: str = ""
    ) -> datasets_pb2.Dataset:
        """Stores a file, a folder, an array or the content of a URI. Content that the server has is not sent again."""
        dataset = await uploads.upload(self._channel, data, on_progress, encoding)
        self._channel.warn_once(dataset.id, dataset.warnings)
        return dataset

    async def dataset(self, id: str) -> datasets_pb2.Dataset:
        found: datasets_pb2.Dataset = await self._channel.call("Datasets.Get", datasets_pb2.GetDatasetRequest(id=id))
        return found

    async def datasets(self, *, limit: int | None = None) -> list[datasets_pb2.Dataset]:
        return await self._list("Datasets", datasets_pb2.ListDatasetsRequest(), "datasets", limit)

    async def delete_dataset(self, id: str) -> None:
        await self._channel.call("Datasets.Delete", datasets_pb2.DeleteDatasetRequest(id=id))

    async def job(self, id: str) -> AsyncJob:
        return await AsyncJob(self._channel, jobs_pb2.Job(id=id)).refresh()

    async def jobs(self, *, state: str | None = None, parent: str = "", limit: int | None = None) -> list[AsyncJob]:
        if state:
            state = state.upper()
        records = await self._list("Jobs", jobs_pb2.ListJobsRequest(state=state, parent=parent), "jobs", limit)
        return [AsyncJob(self._channel, record) for record in records]

    async def model(self, model: str | ModelBase) -> AsyncModel:
        """Looks up the version that NAME, NAME:VERSION or NAME@ALIAS refers to now."""
        return await AsyncModel.find(self._channel, str(model))

    async def models(self, name: str = "", *, limit: int | None = None) -> list[AsyncModel]:
        versions = await self._list("Models", models_pb2.ListModelsRequest(name=name), "versions", limit)
        return [AsyncModel(self._channel, version) for version in versions]

    async def roll_back(self, name: str, alias: str = DEFAULT_ALIAS) -> dict[int, float]:
        """Undoes the last change of an alias. Returns each version's share of its traffic."""
        reply = await self._channel.call("Models.RollBack", models_pb2.RollBackRequest(name=name, alias=alias))
        return {target.version: target.weight for target in reply.targets}

    async def set_alias(self, name: str, alias: str, versions: int | Mapping[int, float] | None) -> list[ResultWarning]:
        """Points an alias at a version, or at several by weight, such as {1: 90, 2: 10}. None removes the alias."""
        if isinstance(versions, int):
            versions = {versions: 1}
        weights = versions or {}
        targets = [models_pb2.AliasTarget(version=version, weight=weight) for version, weight in weights.items()]
        request = models_pb2.SetAliasRequest(name=name, alias=alias, targets=targets)
        reply = await self._channel.call("Models.SetAlias", request)
        self._channel.warn_once(f"{name}@{alias}", reply.warnings)
        return list(reply.warnings)

    async def delete_model(self, model: str | ModelBase) -> None:
        """NAME:VERSION deletes one version, and a bare NAME all of them."""
        await self._channel.call("Models.Delete", models_pb2.DeleteModelRequest(model=str(model)))

    async def create_key(self, name: str, scopes: str | Sequence[str]) -> keys_pb2.Key:
        """Creates an API key. Store its `secret`, which the server cannot show again."""
        request = keys_pb2.CreateKeyRequest(name=name, scopes=[scopes] if isinstance(scopes, str) else scopes)
        key: keys_pb2.Key = await self._channel.call("Keys.Create", request)
        return key

    async def keys(self) -> list[keys_pb2.Key]:
        reply = await self._channel.call("Keys.List", keys_pb2.ListKeysRequest())
        return list(reply.keys)

    async def revoke_key(self, name: str) -> None:
        await self._channel.call("Keys.Revoke", keys_pb2.RevokeKeyRequest(name=name))

    async def _upload_inputs(
        self, work: Any, data: Data, labels: Data, encoding: str, on_upload: OnProgress | None
    ) -> None:
        """Uploads a job's data and labels, and records their ids in `work`, the message that describes the job."""
        dataset = await uploads.upload(self._channel, data, on_upload, encoding)
        work.dataset = dataset.id
        if labels is not None:
            label_dataset = await uploads.upload(self._channel, labels, encoding=encoding)
            work.labels = label_dataset.id

    async def _create_job(self, request: jobs_pb2.CreateJobRequest) -> AsyncJob:
        if not request.request_id:
            request.request_id = str(uuid.uuid4())  # With an id, a retry cannot create a second job.
        return AsyncJob(self._channel, await self._channel.call("Jobs.Create", request))

    async def _list(self, service: str, request: Any, field: str, limit: int | None) -> list[Any]:
        """Pages through a service's List method, and collects up to `limit` items from each reply's `field`."""
        items: list[Any] = []
        while limit is None or len(items) < limit:
            request.page_size = _MAX_PAGE_SIZE if limit is None else min(_MAX_PAGE_SIZE, limit - len(items))
            reply = await self._channel.call(f"{service}.List", request)
            items += getattr(reply, field)
            if not reply.next_page_token:
                break
            request.page_token = reply.next_page_token
        return items
