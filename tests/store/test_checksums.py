"""A version's file that has changed since it was published is never used."""

import hashlib
import json

import numpy as np

from netkiln.protocol.names import ModelRef
from netkiln.v1.jobs_pb2 import Job
from netkiln.v1.models_pb2 import Manifest
from netkiln_service.serving.model import ServedModel
from tests.support.checks import refused
from tests.support.jobs import evaluate, train
from tests.support.samples import digits, npz


def stored_file(store, name):
    [file] = store.settings.home.glob(f"artifacts/models/*/{name}")
    return file


def zero_a_block(file):
    content = np.memmap(file)
    content[len(content) // 2 :][:512] = 0
    content.flush()


def test_a_zeroed_block_stops_serving_jobs_and_exports_until_the_file_is_restored(store):
    train(store)
    ref, held_out = ModelRef("m", 1), npz(x=digits()[2], y=digits()[3])
    files = [stored_file(store, name) for name in ("model.onnx", "weights.safetensors")]
    backups = [file.read_bytes() for file in files]
    for file in files:
        zero_a_block(file)

    with refused("MODEL_DAMAGED", "model.onnx of m:1", f"models/{files[0].parent.name}/model.onnx", "backup"):
        ServedModel(store, ref)
    for name in ("model.onnx", "weights.safetensors", "model.kiln"):
        with refused("MODEL_DAMAGED", "checksum"):
            store.models.open(ref, name)
    jobs = [evaluate(store, "m", held_out), train(store, name="later", spec={"start_from": "m", "epochs": 1})]
    assert [job.error.reason for job in jobs] == ["MODEL_DAMAGED"] * 2

    for file, backup in zip(files, backups, strict=True):
        file.write_bytes(backup)
    assert evaluate(store, "m", held_out).state == Job.SUCCEEDED


def test_a_lost_file_is_not_taken_for_one_that_the_version_never_had(store):
    store.models.add("m", store.models.stage(Manifest(), {"model.onnx": b"given", "served.onnx": b"adapted"}), True, "")
    for name in ("model.onnx", "served.onnx"):
        stored_file(store, name).unlink()
    with refused("MODEL_DAMAGED", "served.onnx", "is missing"):
        store.models.graph(ModelRef("m"))
    with refused("MODEL_DAMAGED", "is missing"):
        store.models.open(ModelRef("m"), "model.kiln")
    with refused("FILE_NOT_FOUND"):
        store.models.read(ModelRef("m"), "decoder.onnx")


def test_a_version_made_from_anothers_manifest_has_checksums_of_its_own(store):
    train(store)
    original = store.models.get(ModelRef("m")).manifest
    assert original.sha256.keys() >= {"model.onnx", "weights.safetensors"}
    store.models.add("m", store.models.stage(original, {"model.onnx": b"smaller"}), False, "")
    assert store.models.graph(ModelRef("m", 2)) == b"smaller"
    with store.models.open(ModelRef("m", 2), "manifest.json") as file:
        assert json.load(file)["sha256"] == {"model.onnx": hashlib.sha256(b"smaller").hexdigest()}
