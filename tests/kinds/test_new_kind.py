"""A kind that is one module on each side works through every interface, with no change to netkiln's own code."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.support.checks import refused
from tests.support.processes import Server
from tests.support.samples import csv_text, write_files

INSTALLED = {
    "compass-1.dist-info/METADATA": b"Name: compass\nVersion: 1\n",
    "compass-1.dist-info/entry_points.txt": b"""
[netkiln.kinds]
compass = compass_kind:CompassKind
[netkiln.recipes]
compass = compass_recipe:RECIPE
""",
}


def angles(degrees):
    points = ["north", "east", "south", "west"]
    return csv_text([{"degrees": angle, "point": points[round(angle / 90) % 4]} for angle in degrees])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = write_files(tmp_path_factory.mktemp("site"), INSTALLED)
    paths = [str(site), str(Path(__file__).parent / "toy"), *filter(None, [os.environ.get("PYTHONPATH")])]
    with Server(tmp_path_factory.mktemp("home"), variables={"PYTHONPATH": os.pathsep.join(paths)}) as server:
        yield server


def test_a_toy_kind_is_trained_served_evaluated_and_run_in_a_batch(server, express, tmp_path):
    # Only a model that knows of the circle gets these right, since training sees no angle past 360.
    turns_later = [720 + 90 * quarter + offset for quarter in range(4) for offset in (-20, 0, 20)]
    files = {"train.csv": angles(range(360)), "test.csv": angles(turns_later), "new.csv": "degrees\n450\nup\n-90\n"}
    write_files(tmp_path, {name: text.encode() for name, text in files.items()})
    with server.client() as kiln:
        with refused("BAD_SPEC", "spec.window has no meaning for angles"):
            kiln.train(tmp_path / "train.csv", name="compass", target="point", window=3)
        model = kiln.train(tmp_path / "train.csv", name="compass", target="point").wait()
        assert (model.record.manifest.kind, model.record.manifest.input_form) == ("compass", "rows")

        assert [answer.label for answer in model.predict([{"degrees": 720}, {"degrees": 900}])] == ["north", "south"]
        degrees = triton.InferInput("degrees", [1], "FP64").set_data_from_numpy(np.array([450.0]))
        with triton.InferenceServerClient(server.address) as client:
            probabilities = client.infer("compass", [degrees]).as_numpy("probabilities")
        assert model.classes[probabilities.argmax()] == "east"

        result = kiln.evaluate("compass", tmp_path / "test.csv").finish()
        assert (result.rows, result.metrics["accuracy"]) == (12, 1)

        kiln.batch("compass", tmp_path / "new.csv", output=tmp_path / "out.csv").finish()
        rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
        assert [row["prediction"] for row in rows] == ["east", "", "west"] and "'up'" in rows[1]["error"]
        model.export(tmp_path / "compass.kiln")

    with express.client() as without_the_kind, refused("UNKNOWN_KIND", "'compass'"):
        without_the_kind.import_model(tmp_path / "compass.kiln", name="compass")
