"""Uploads that a netkiln made: a bundle, which is checked like any other, and a graph that needs its bundle."""

import zipfile
from io import BytesIO

import onnx

from netkiln.errors import NetkilnError
from netkiln.protocol.version_files import DECODER_FILE, GRAPH_FILE, SERVED_FILE
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.imported.kind import IMPORTED
from netkiln_core.kinds.registry import KINDS, kind_of, pipeline_of
from netkiln_core.runtime.sessions import Session, with_embedding
from netkiln_core.runtime.stepping import step_example
from netkiln_core.runtime.writer import Writer
from netkiln_core.store.bundles import damaged
from netkiln_service.importing.inspection import inspect, load_whole


def needs_preprocessing(model: onnx.ModelProto) -> bool:
    """It goes by the names that our exporter gives, so that it also knows files from earlier releases."""
    inputs, outputs = model.graph.input, model.graph.output
    has_our_axis = all(any(axis.dim_param == "rows" for axis in one.type.tensor_type.shape.dim) for one in inputs)
    names = {one.name for one in (*inputs, *outputs)}
    has_our_names = any(names <= kind.graph_names for kind in KINDS)
    return model.producer_name == "pytorch" and bool(inputs) and has_our_axis and has_our_names


def check_bundled(manifest: Manifest, files: dict[str, bytes]) -> tuple[Manifest, dict[str, bytes]]:
    """Returns what to store."""
    if GRAPH_FILE not in files:
        raise damaged(f"it lacks {GRAPH_FILE}")
    if manifest.kind == IMPORTED.name:  # It was imported there, so all that its graph shows is found anew.
        found, files = inspect(load_whole(files[GRAPH_FILE]), files[GRAPH_FILE])
        found.MergeFrom(
            Manifest(classes=manifest.classes, metrics=manifest.metrics, quantised_from=manifest.quantised_from)
        )
        return found, files
    files.pop(SERVED_FILE, None)
    for graph in (load_whole(content) for name, content in files.items() if name.endswith(".onnx")):
        manifest.cost_varies |= bool(graph.functions) or any(node.op_type == "Loop" for node in graph.graph.node)
    try:
        _check_arrays(files)
        _try(manifest, files)
    except MemoryError:
        raise
    except Exception as error:  # A manifest that does not fit its files can fail in many ways.
        cause = error.message.rstrip(".") if isinstance(error, NetkilnError) else repr(error)[:200]
        raise damaged(f"its files do not work together ({cause})") from None
    return manifest, files


def _check_arrays(files: dict[str, bytes]) -> None:
    """Ours are not compressed, so none can grow when the service loads it."""
    for name in (name for name in files if name.endswith(".npz")):
        if sum(member.file_size for member in zipfile.ZipFile(BytesIO(files[name])).infolist()) > len(files[name]):
            raise ValueError(f"{name} is compressed")


def _try(manifest: Manifest, files: dict[str, bytes]) -> None:
    """Loads and runs it as serving will."""
    TrainingSpec.parse(manifest.spec)
    kind_of(manifest).mark(manifest)
    pipeline, graph = pipeline_of(manifest, files.__getitem__), files[GRAPH_FILE]
    if manifest.state_shape:
        attends = Writer(manifest).attends
        Session(files[DECODER_FILE] if attends else graph).run(step_example(manifest.state_shape, 1, attends))
        if not attends:
            return
    [answers] = Session(with_embedding(graph) if manifest.embedding_size else graph).run(pipeline.examples(2))
    if manifest.classes and answers.shape != (2, len(manifest.classes)):
        raise ValueError("the graph has another number of classes")
