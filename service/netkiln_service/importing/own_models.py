"""Uploads from a netkiln: a bundle, which is trusted no more than any upload, or a graph without its bundle."""

import zipfile
from io import BytesIO

import onnx

from netkiln.errors import NetkilnError, OverLimit, TimedOut
from netkiln.protocol.version_files import GRAPH_FILE, SERVED_FILE
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.pipeline import Version
from netkiln_core.kinds.imported.kind import IMPORTED
from netkiln_core.kinds.loaded_model import LoadedModel
from netkiln_core.kinds.registry import KINDS, kind_of
from netkiln_core.runtime.graph_cost import cost_varies
from netkiln_core.runtime.stopping import time_limit
from netkiln_core.store.bundles import damaged
from netkiln_core.system.settings import Settings
from netkiln_service.importing.inspection import inspect, parse_self_contained


def needs_preprocessing(model: onnx.ModelProto) -> bool:
    """Whether it is a graph of ours that takes coded inputs, which only the rest of its version can make.

    It goes by the names that our exporter gives, so that it also knows files from earlier releases.
    """
    inputs, outputs = model.graph.input, model.graph.output
    has_our_axis = all(any(axis.dim_param == "rows" for axis in one.type.tensor_type.shape.dim) for one in inputs)
    names = {one.name for one in (*inputs, *outputs)}
    has_our_names = any(names <= kind.graph_names for kind in KINDS)
    return model.producer_name == "pytorch" and bool(inputs) and has_our_axis and has_our_names


def check_bundled(manifest: Manifest, files: dict[str, bytes], settings: Settings) -> tuple[Manifest, dict[str, bytes]]:
    """Returns the manifest and the files to store."""
    if GRAPH_FILE not in files:
        raise damaged(f"it lacks {GRAPH_FILE}")
    if manifest.kind == IMPORTED.name:  # What its graph shows is found anew, as at its first import.
        found, files = inspect(parse_self_contained(files[GRAPH_FILE]), files[GRAPH_FILE], settings)
        found.MergeFrom(
            Manifest(classes=manifest.classes, metrics=manifest.metrics, quantised_from=manifest.quantised_from)
        )
        return found, files
    kind = kind_of(manifest)
    if not kind.task_rules(manifest.task):
        raise damaged(f"a model of the kind {kind.name} cannot have the task {manifest.task[:80]!r}")
    kind.mark(manifest)
    files.pop(SERVED_FILE, None)
    for graph in (content for name, content in files.items() if name.endswith(".onnx")):
        parse_self_contained(graph)
        manifest.cost_varies |= cost_varies(graph)
    try:
        _check_arrays(files)
        _try_out(manifest, files, settings)
    except (MemoryError, OverLimit, TimedOut):
        raise
    except Exception as error:  # A manifest that does not fit its files can fail in many ways.
        cause = error.message.rstrip(".") if isinstance(error, NetkilnError) else repr(error)[:200]
        raise damaged(f"its files do not work together ({cause})") from None
    return manifest, files


def _check_arrays(files: dict[str, bytes]) -> None:
    """Refuses compressed arrays, which could grow to any size when the service loads them. Ours are not compressed."""
    for name in (name for name in files if name.endswith(".npz")):
        if sum(member.file_size for member in zipfile.ZipFile(BytesIO(files[name])).infolist()) > len(files[name]):
            raise ValueError(f"{name} is compressed")


def _try_out(manifest: Manifest, files: dict[str, bytes], settings: Settings) -> None:
    """Loads and runs it as serving will."""
    TrainingSpec.parse(manifest.spec)
    version = Version("The model", manifest, files.__getitem__)
    model = LoadedModel(version, files[GRAPH_FILE], embeds=True, run_bytes=settings.run_budget_bytes)
    with time_limit(settings.max_run_s):
        outputs = model.try_out(rows=2)
    if not model.continues_prompts and len(outputs) != 1:
        raise ValueError("the graph has more than one output")
    if manifest.classes and outputs[0].shape != (2, len(manifest.classes)):
        raise ValueError("the graph has another number of classes")
