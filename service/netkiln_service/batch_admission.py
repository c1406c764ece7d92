"""Checks a batch prediction at submission, and pins its version, its input and its random draws."""

import secrets

from netkiln.errors import AlreadyExists, InvalidInput, enforce
from netkiln.protocol.manifests import check_asked
from netkiln.protocol.names import OUTPUT_FORMATS, ModelRef, check_encoding, output_format
from netkiln.v1.jobs_pb2 import BatchPlan, BatchPrediction
from netkiln_core.kinds.ratings.pipeline import MAX_TOP
from netkiln_core.runtime.writer import settings_of
from netkiln_core.store import Store
from netkiln_core.store.files import file_system
from netkiln_core.store.roots import Roots, fingerprint

DEFAULT_MAX_BAD_SHARE = 0.5


def admit_batch(store: Store, work: BatchPrediction) -> list[str]:
    version, roots = store.models.get(ModelRef.parse(work.model)), Roots(store.settings.allowed_roots)
    work.model, manifest = str(ModelRef(version.name, version.version)), version.manifest
    check_asked(manifest, work.model, work.embedding, work.top)
    work.format = output_format(work.output) if work.output else work.format or "parquet"
    work.encoding = check_encoding(work.encoding)
    if not work.HasField("max_bad_share"):
        work.max_bad_share = DEFAULT_MAX_BAD_SHARE
    rules = {
        "Give either dataset or uri": bool(work.dataset) != bool(work.uri),
        "format must be parquet, csv or jsonl": work.format in OUTPUT_FORMATS.values(),
        "max_bad_share must be from 0 to 1": 0 <= work.max_bad_share <= 1,
        f"top must be from 1 to {MAX_TOP:,}": 0 <= work.top <= MAX_TOP,
        "A data set has its own encoding, so encoding is only for uri": not (work.dataset and work.encoding),
        "shard_rows cannot be negative": work.shard_rows >= 0,
        f"{work.model} writes no text, so it takes no settings for that": manifest.state_shape
        or not work.generation.ByteSize(),
        "A forecast has its own rows, so no column can be kept": not (work.keep and manifest.HasField("series")),
    }
    enforce("BAD_SPEC", rules)
    if manifest.state_shape:
        settings_of(work.generation, manifest)
        work.generation.seed = work.generation.seed if work.generation.HasField("seed") else secrets.randbits(63)
    found = roots.find(work.uri) if work.uri else []
    work.plan.CopyFrom(BatchPlan(roots=store.settings.allowed_roots, fingerprint=fingerprint(found)))
    if work.output:
        files, path = file_system(place := roots.resolve(work.output))
        if any(one.place == place for one in found):
            raise InvalidInput("BAD_URI", f"{work.output} is part of the input. Write the output elsewhere.")
        if not work.overwrite and files.exists(path):
            raise AlreadyExists("OUTPUT_EXISTS", f"{work.output} exists. Name another output, or set overwrite.")
    return [work.dataset, work.model]
