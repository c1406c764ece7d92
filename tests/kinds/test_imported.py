"""How an imported model's tensors are found in a table."""

import numpy as np

from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.predictions_pb2 import TableFile
from netkiln_core.kinds.base.inputs import FILE_INPUT, Options
from netkiln_core.kinds.base.pipeline import Version
from netkiln_core.kinds.registry import pipeline_of
from tests.support.checks import refused
from tests.support.samples import csv_text


def encoded(rows, **info):
    pipeline = pipeline_of(Version("m:1", Manifest(kind="imported", inputs=[info]), read=None))
    file = TableFile(name="rows.csv", data=csv_text(rows).encode()).SerializeToString()
    return pipeline.encode([(FILE_INPUT, np.array([file], object))], Options())[info["name"]]


def test_flat_rows_take_the_inputs_shape_unless_they_are_pixels_of_unknown_order():
    rows = [{f"p{n}": n for n in range(12)}]
    assert encoded(rows, name="x", datatype="FP32", shape=[-1, 3, 2, 2])[0, 1].tolist() == [[4, 5], [6, 7]]
    with refused("WRONG_SHAPE"):
        encoded(rows, name="image", datatype="FP32", shape=[-1, 3, 2, 2])


def test_a_text_that_starts_with_a_bracket_stays_text():
    texts = ["[Help] no login", "[1, 2]"]
    rows = [{"id": number, "text": text} for number, text in enumerate(texts)]
    assert encoded(rows, name="text", datatype="BYTES", shape=[-1]).tolist() == texts
