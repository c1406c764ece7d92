import asyncio
import inspect
import json
import subprocess
import sys
from io import BytesIO

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps
from pyarrow import parquet

import netkiln
from netkiln.client.inputs import arrow_requests, row_requests
from netkiln_core.formats.tables.limits import request_limit
from tests.support.checks import refused
from tests.support.processes import free_port
from tests.support.samples import QUICK, digits, picture

X, Y, HELD_X, HELD_Y = digits()


def test_both_clients_have_the_same_calls():
    def public_methods(cls):
        return {
            name: inspect.signature(call).parameters
            for name, call in inspect.getmembers(cls, inspect.isfunction)
            if not name.startswith("_")
        }

    for name in ("Client", "Job", "Model"):
        assert public_methods(getattr(netkiln, name)) == public_methods(getattr(netkiln, f"Async{name}"))


def test_every_form_of_input_gets_the_same_answer(kiln, tmp_path):
    image = HELD_X[0]
    model = kiln.model("digits")
    (tmp_path / "a.png").write_bytes(picture(image))
    large_inverted = ImageOps.invert(Image.fromarray(image)).resize((400, 400), Image.Resampling.NEAREST).convert("RGB")
    [expected] = model.predict(image[None, None].astype(np.float32))
    assert expected.label == str(HELD_Y[0]) and expected.confidence > 0.5
    arrays = [image, image[None], image.ravel(), image[..., None], image.tolist(), [image], image.astype(">f8")]
    files = [tmp_path / "a.png", [str(tmp_path / "a.png")], picture(image), BytesIO(picture(image)), large_inverted]
    for inputs in [*arrays, *files, tmp_path.glob("*.png")]:
        [prediction] = model.predict(inputs)
        assert prediction.probabilities == pytest.approx(expected.probabilities, abs=1e-5)


def test_large_input_is_split_into_requests_and_a_bad_file_is_named(kiln, tmp_path):
    once = kiln.predict("digits", HELD_X)
    assert (once.model, once.version) == ("digits", 1)
    assert kiln.predict("digits", np.tile(HELD_X, (40, 1, 1)).astype(float)).labels == once.labels * 40
    (tmp_path / "bad.png").write_bytes(b"junk")
    with refused("BAD_IMAGE", "bad.png"):
        kiln.predict("digits", [picture(X[0])] * 600 + [tmp_path / "bad.png"])


def test_versions_from_training_to_deletion_with_the_async_client(server):
    names = np.array(["007", "é", "setosa"])[Y % 3]

    async def life_cycle():
        async with netkiln.AsyncClient(server.address) as kiln:
            jobs = [await kiln.train(X, labels=names, name="story", spec=QUICK, seed=seed) for seed in (1, 2)]
            first, second = [await job.wait() for job in jobs]
            assert (str(first), str(second), second.classes) == ("story:1", "story:2", ["007", "setosa", "é"])
            assert (await kiln.predict("story", X[:1])).version == 1
            assert (await second.predict(X[:1])).version == 2
            await kiln.set_alias("story", "default", 2)
            assert (await kiln.predict("story", X[:1])).version == 2
            await kiln.delete_model(first)
            with refused("MODEL_NOT_FOUND"):
                await first.predict(X[:1])
            assert list(map(str, await kiln.models("story"))) == ["story:2"]

    asyncio.run(life_cycle())


def test_waiting_can_time_out_and_a_cancelled_job_raises(kiln):
    job = kiln.train(X, labels=Y, name="endless", epochs=100_000, request_id="endless")
    assert kiln.train(X, labels=Y, name="endless", epochs=100_000, request_id="endless").id == job.id
    with refused("STILL_RUNNING"):
        job.wait(timeout_s=0.2)
    assert job.cancel().state == "CANCELLED"
    with pytest.raises(netkiln.JobFailed, match="cancelled"):
        job.wait()


def test_a_missing_server_is_one_sentence():
    address = f"127.0.0.1:{free_port()}"
    with netkiln.Client(address) as kiln, refused("NO_SERVER", address, "netkiln up"):
        kiln.models()


def test_help_loads_nothing_heavy():
    check = "import sys, netkiln.cli; print({'grpc', 'numpy', 'pydantic', 'rich', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("start", "gibibytes", "words"), [(b"\x08", 2, "an ONNX file"), (b"PK\x03\x04", 6, "a bundle")]
)
def test_an_oversize_model_is_refused_before_it_is_sent(express, tmp_path, start, gibibytes, words):
    with (tmp_path / "large").open("wb") as file:
        file.write(start)
        file.truncate(gibibytes << 30)  # A sparse file, which takes no room.
    sent = []
    with express.client() as kiln, refused("DATA_TOO_LARGE", words):
        kiln.import_model(tmp_path / "large", name="large", on_upload=lambda *progress: sent.append(progress))
    assert not sent


def test_wide_rows_are_sent_in_requests_that_a_small_server_takes():
    limit = request_limit(memory_bytes=1 << 30)
    columns = {f"c{number}": np.zeros(3000, np.int8) for number in range(2000)}
    as_arrow = [
        parquet.read_metadata(BytesIO(part.request.table.data)) for part in arrow_requests(pa.table(columns), 8192)
    ]
    as_json = [json.loads(part.request.table.data) for part in row_requests([dict.fromkeys(columns, 0)] * 600, 8192)]
    assert sum(part.num_rows for part in as_arrow) == 3000 and sum(map(len, as_json)) == 600
    assert all(part.num_rows * 2000 <= limit.cells for part in as_arrow)
    assert all(len(rows) * 2001 <= limit.objects for rows in as_json)
