"""A bundle is checked like any upload. That each kind answers alike after a move is tested with its answers."""

import hashlib
import json
import zipfile
from io import BytesIO

import onnx
import pytest

from netkiln.protocol.names import ModelRef
from netkiln_service.importing.__main__ import check_upload
from tests.support.checks import refused
from tests.support.jobs import file_of, train
from tests.support.samples import QUICK, customers, json_lines, zipped


@pytest.fixture
def files(store):
    train(store, json_lines(customers(50)), spec={**QUICK, "target": "churned"})
    with store.models.open(ModelRef("m"), "model.kiln") as file, zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def check(tmp_path):
    def check(content):
        (tmp_path / "upload").write_bytes(content)
        return check_upload(tmp_path / "upload")

    return check


def signed(files, format=1):
    """With checksums that fit, as whoever alters a bundle on purpose would give it."""
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items() if name != "bundle.json"}
    return zipped({**files, "bundle.json": json.dumps({"format": format, "sha256": checksums})})


def with_manifest(files, **changes):
    return signed({**files, "manifest.json": json.dumps({**json.loads(files["manifest.json"]), **changes}).encode()})


def test_a_bundle_holds_the_whole_version(store, files, check):
    manifest, stored = check(zipped(files))
    assert manifest == store.models.get(ModelRef("m")).manifest
    assert stored == {name: store.models.read(ModelRef("m"), name) for name in ("model.onnx", "weights.safetensors")}


def test_a_damaged_or_altered_bundle_is_refused(files, check):
    graph = onnx.load(BytesIO(files["model.onnx"]))
    graph.graph.initializer[0].external_data.add(key="location", value="secrets")
    cases = [
        (zipped(files)[:-200], "BAD_BUNDLE", "cut short"),
        (zipped({**files, "model.onnx": files["model.onnx"] + b"\0"}), "BAD_BUNDLE", "model.onnx does not match"),
        (zipped({name: one for name, one in files.items() if "weights" not in name}), "BAD_BUNDLE", "weights"),
        (signed({**files, "../outside": b""}), "BAD_BUNDLE", "'../outside'"),
        (signed(files, format=2), "NEWER_FORMAT", "Upgrade"),
        (with_manifest(files, format=99), "NEWER_FORMAT", "Upgrade"),
        (with_manifest(files, classes=["a", "b", "c"]), "BAD_BUNDLE", "number of classes"),
        (with_manifest(files, kind="forecast"), "BAD_BUNDLE", "cannot have the task 'classify'"),
        (with_manifest(files, table=[]), "BAD_BUNDLE", "do not work together"),
        (signed({**files, "model.onnx": graph.SerializeToString()}), "EXTERNAL_DATA", "server's disk"),
        (zipped({"data.pkl": b""}), "BAD_MODEL", "neither"),
    ]
    for content, reason, words in cases:
        with refused(reason, words):
            check(content)


def test_only_an_image_models_graph_can_be_imported_alone(store, files, check):
    with refused("NEEDS_BUNDLE", "netkiln models export MODEL FILE.kiln"):
        check(files["model.onnx"])
    assert check(file_of(store, train(store, name="digits"), "model.onnx"))[0].inputs[0].name == "image"
