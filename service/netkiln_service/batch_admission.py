"""Checks a batch prediction at submission, and pins its version, its input and its random draws."""

import secrets

from netkiln.errors import AlreadyExists, InvalidInput
from netkiln.protocol.names import OUTPUT_FORMATS, ModelRef, check_encoding, output_format
from netkiln.v1.jobs_pb2 import BatchPlan, BatchPrediction
from netkiln_core.kinds.base.pipeline import Pipeline
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.store import Store
from netkiln_core.store.files import file_system
from netkiln_core.store.roots import Roots, fingerprint

DEFAULT_MAX_BAD_SHARE = 0.5


def admit_batch(store: Store, work: BatchPrediction) -> list[str]:
    """Returns the data set and the model version that the job will read."""
    version = store.models.version(ModelRef.parse(work.model))
    work.model = version.name
    pipeline = pipeline_of(version)
    pipeline.check_batch(work)
    _fill_defaults(work)
    _check_settings(work)
    _pin_generation(work, pipeline)

    roots = Roots(store.settings.allowed_roots)
    input_files = roots.find(work.uri) if work.uri else []
    work.plan.CopyFrom(BatchPlan(roots=store.settings.allowed_roots, fingerprint=fingerprint(input_files)))
    if work.output:
        place = roots.resolve(work.output)
        if any(file.place == place for file in input_files):
            raise InvalidInput("BAD_URI", f"{work.output} is part of the input. Write the output elsewhere.")
        files, path = file_system(place)
        if not work.overwrite and files.exists(path):
            raise AlreadyExists("OUTPUT_EXISTS", f"{work.output} exists. Name another output, or set overwrite.")
    return [work.dataset, work.model]


def _fill_defaults(work: BatchPrediction) -> None:
    if work.output:
        work.format = output_format(work.output)
    work.format = work.format or "parquet"
    work.encoding = check_encoding(work.encoding)
    if not work.HasField("max_bad_share"):
        work.max_bad_share = DEFAULT_MAX_BAD_SHARE


def _check_settings(work: BatchPrediction) -> None:
    if bool(work.dataset) == bool(work.uri):
        raise InvalidInput("BAD_SPEC", "Give either dataset or uri.")
    if work.format not in OUTPUT_FORMATS.values():
        raise InvalidInput("BAD_SPEC", "format must be parquet, csv or jsonl.")
    if not 0 <= work.max_bad_share <= 1:
        raise InvalidInput("BAD_SPEC", "max_bad_share must be from 0 to 1.")
    if work.dataset and work.encoding:
        raise InvalidInput("BAD_SPEC", "A data set has its own encoding, so encoding is only for uri.")
    if work.shard_rows < 0:
        raise InvalidInput("BAD_SPEC", "shard_rows cannot be negative.")


def _pin_generation(work: BatchPrediction, pipeline: Pipeline) -> None:
    """Gives the job one seed, so that a shard that runs again writes the same texts."""
    if not pipeline.writer:
        if work.generation.ByteSize():
            raise InvalidInput("BAD_SPEC", f"{work.model} writes no text, so it takes no settings for that.")
        return
    pipeline.writer.settings(work.generation)
    if not work.generation.HasField("seed"):
        work.generation.seed = secrets.randbits(63)
