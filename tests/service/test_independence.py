"""A row's answer depends on nothing but the row, and a file's on nothing but the file."""

import json
import math
from collections import namedtuple
from io import BytesIO
from unittest.mock import patch
from urllib.error import HTTPError
from urllib.request import urlopen

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netkiln import NetkilnError
from netkiln.v1.jobs_pb2 import BatchPrediction
from netkiln.v1.predictions_pb2 import PredictRequest
from netkiln.v1.predictions_pb2_grpc import PredictionsStub
from netkiln_core.formats.tables import text_blocks
from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from tests.support import samples
from tests.support.checks import refused
from tests.support.graphs import graph, install
from tests.support.jobs import create, to_the_end, train
from tests.support.processes import Server

# Spellings that prove a convention, that prove the other one, that fit both, and that fit neither.
NUMBERS = st.sampled_from(
    ["3.125", "3,125", "2.5", "2,5", "7", "1.234,5", "1,234.5", "", "inf", "abc", 3.125, 4, None, math.nan, math.inf]
)
DATES = st.sampled_from(["02/11/2024", "25/01/2024", "01/25/2024", "2024-03-05", "2024-03-05T23:00-05:00", "", "soon"])
TRUTHS = st.sampled_from(["yes", "0", "True", True, 0, "maybe", None])
TEXTS = st.lists(st.sampled_from(["great", "awful", "one", "two", "3,5", "é"]), min_size=1, max_size=30).map(" ".join)
PIXELS = {name: NUMBERS.filter(lambda one: one not in ("1.234,5", "1,234.5")) for name in "abcd"}
COLUMNS = {
    "table": {"size": NUMBERS, "when": DATES, "member": TRUTHS, "note": TEXTS},
    "ratings": {"user": st.sampled_from([0, "1", 2.0, "new"]), "movie": st.sampled_from(["m1", "M2", "new"])},
    "text": {"text": TEXTS},
    "transduce": {"english": TEXTS},
    "pixels": PIXELS,
    "imported": PIXELS,
}
SUMS = graph("""(float[n, 4] x) => (float[n, 1] y) <float[4, 1] w = {1, 2, 3, 4}> { y = MatMul(x, w) }""")
SMALL = {"network": {"hidden": 8}, "epochs": 2}
ServedKinds = namedtuple("ServedKinds", "store server kiln stub")


def training_rows():
    rng = np.random.default_rng(0)
    table = [
        {
            "size": f"{rng.uniform(0, 9):.2f}",
            "when": f"{n % 12 + 1:02}/{n % 28 + 1:02}/2024",
            "member": n % 2 == 0,
            "note": f"{review['text']} {n}",
            "y": rng.normal(),
        }
        for n, review in enumerate(samples.reviews(80))
    ]
    pixels = [{**{name: rng.integers(1000) for name in "abcd"}, "y": n % 2} for n in range(40)]
    return {
        "table": (table, {"target": "y", **SMALL}),
        "ratings": (samples.ratings(), {"target": "rating", "epochs": 2}),
        "text": (samples.reviews(60), {"target": "mood", "inputs": "text", **SMALL}),
        "transduce": (samples.phrases(60), {"task": "transduce", **SMALL}),
        "pixels": (pixels, {"target": "y", "image_shape": "2x2", **SMALL}),
        "series": (samples.sales(60), {"target": "sold", "horizon": 2, **SMALL}),
    }


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Jobs run in this process, so that a test can cut files into small blocks."""
    store = Store(Settings(home=(home := tmp_path_factory.mktemp("home"))))
    store.database.migrate()
    for name, (rows, spec) in training_rows().items():
        job = train(store, samples.csv_text(rows).encode(), name=name, spec=spec)
        assert job.result.version == 1, job.error
    with Server(home, "serve") as server, server.client() as kiln, grpc.insecure_channel(server.address) as channel:
        install(kiln, home, "imported", SUMS)
        yield ServedKinds(store, server, kiln, PredictionsStub(channel))


def close_to(answers):
    return [one if one is None or isinstance(one, str) else pytest.approx(one, 1e-4, 1e-5, True) for one in answers]


def plain(prediction):
    """Numbers or a text; None for an error."""
    if prediction.error:
        return None
    if prediction.probabilities:
        chances = prediction.probabilities
        return list(chances.values() if isinstance(chances, dict) else chances)
    if getattr(prediction, "value", None) is not None:  # The SDK's form.
        return [prediction.value]
    return list(prediction.values or ()) or prediction.text


def by_sdk(served, kind, rows):
    """An imported model's reply has no place for a row's error, so one fails the request."""
    try:
        found = served.kiln.predict(kind, rows)
    except NetkilnError as error:
        assert kind == "imported" and error.reason == "BAD_VALUES", error
        return None
    return found.outputs["y"].tolist() if kind == "imported" else list(map(plain, found))


def by_grpc(served, kind, rows):
    request = PredictRequest(model=kind)
    for row in rows:
        request.rows.add().update(row)
    return list(map(plain, served.stub.Predict(request).predictions))


def post(served, path, document):
    with urlopen(f"http://{served.server.http_address}{path}", json.dumps(document).encode()) as reply:
        return json.load(reply)


def by_rest(served, kind, rows):
    reply = post(served, "/netkiln.v1.Predictions/Predict", {"model": kind, "rows": rows})
    return [
        None if one["error"] else one["probabilities"] or one["values"] or one["text"] for one in reply["predictions"]
    ]


def by_infer(served, kind, row):
    """The Open Inference Protocol, with a tensor for each column."""
    inputs = [
        {"name": name, "shape": [1], "data": [value], "datatype": "FP64" if type(value) in (int, float) else "BYTES"}
        for name, value in {name: str(one) if type(one) is bool else one for name, one in row.items()}.items()
    ]
    try:
        data = post(served, f"/v2/models/{kind}/infer", {"inputs": inputs})["outputs"][0]["data"]
    except HTTPError as error:
        assert error.code == 400
        return None
    return data[0] if kind == "transduce" else data


def row_for(kind):
    return st.tuples(*COLUMNS[kind].values()).map(lambda values: dict(zip(COLUMNS[kind], values, strict=True)))


def rows_for(kind, **sizes):
    return st.lists(row_for(kind), **sizes)


@pytest.mark.parametrize("kind", COLUMNS)
@given(data=st.data())
@settings(max_examples=25)
def test_a_row_gets_one_answer_alone_among_others_and_through_each_interface(served, kind, data):
    rows = data.draw(rows_for(kind, min_size=2, max_size=6))
    alone = [(by_sdk(served, kind, [row]) or [None])[0] for row in rows]
    if kind == "imported":
        rows, alone = [row for row, one in zip(rows, alone, strict=True) if one], list(filter(None, alone))
    order = data.draw(st.permutations(range(len(rows))))
    shuffled, expected = [rows[n] for n in order], close_to([alone[n] for n in order])
    for ask in [by_sdk] if kind == "imported" else [by_sdk, by_grpc, by_rest]:
        assert not rows or ask(served, kind, shuffled) == expected
    if kind not in ("pixels", "imported"):  # That protocol gives those one tensor of numbers.
        assert [by_infer(served, kind, row) for row in shuffled] == expected


@given(st.randoms(use_true_random=False), st.sampled_from(["{:%Y-%m-%d}", "{:%d.%m.%Y}", "{:%Y-%m-%d}T00:00+09:00"]))
@settings(max_examples=10)
def test_a_series_gets_one_forecast_alone_among_others_and_through_each_interface(served, rng, other_spelling):
    own = [row for row in samples.sales(40) if row["shop"] == "small"]
    others = [{**row, "day": other_spelling.format(np.datetime64(row["day"]).item()), "shop": "other"} for row in own]
    rng.shuffle(rows := own + others)
    alone = served.kiln.predict("series", own)
    among = served.kiln.predict("series", rows)
    assert [one.time for one in among if one.series == "small"] == [one.time for one in alone]
    for ask in (by_sdk, by_grpc, by_rest):
        found = [one for one, named in zip(ask(served, "series", rows), among, strict=True) if named.series == "small"]
        assert found == close_to([[one.value] for one in alone])


def test_keys_without_one_order_are_never_taken_by_position(served):
    row = dict(zip("abcd", [1, 0, 0, 0], strict=True))
    assert by_sdk(served, "imported", [row, row]) == [[1], [1]]
    with refused("NO_SUCH_COLUMN", "no one order"):
        served.kiln.predict("imported", [row, dict(reversed(row.items()))])
    with pytest.raises(grpc.RpcError, match="no one order"):
        by_grpc(served, "imported", [row])


def by_batch(served, kind, content, shard_rows):
    dataset = served.store.datasets.add(BytesIO(content), "rows.csv", unread=True).id
    work = BatchPrediction(model=kind, dataset=dataset, format="jsonl", shard_rows=shard_rows, max_bad_share=1)
    with patch.object(text_blocks, "BLOCK_BYTES", 200):
        job = to_the_end(served.store, create(served.store, batch=work))
    with served.store.jobs.open_result(job.id) as file:
        lines = list(map(json.loads, file))

    def answer(line):
        if line["error"] or isinstance(line["prediction"], str):
            return None if line["error"] else list(line.get("probabilities", {}).values()) or line["prediction"]
        return [math.nan if one is None else one for one in np.atleast_1d(line["prediction"]).tolist()]

    return list(map(answer, lines)), job.result.warnings, len(served.store.jobs.parts(job.id))


@pytest.mark.parametrize("kind", COLUMNS)
@given(data=st.data(), separator=st.sampled_from(",;"), shard_rows=st.sampled_from([8, 20, 1000]))
@settings(max_examples=6)
def test_a_file_gets_the_same_answers_online_and_in_any_number_of_shards(served, kind, data, separator, shard_rows):
    """Most rows fit either convention, so that what proves one may stand in any shard."""
    unclear = {"size": "3,125", "when": "02/11/2024", "member": "no", "note": "so", **dict.fromkeys("abcd", "3,125")}
    usual = data.draw(row_for(kind))
    rows = [{"id": n, **{name: unclear.get(name, value) for name, value in usual.items()}} for n in range(40)]
    for row in data.draw(rows_for(kind, max_size=2)):
        rows[data.draw(st.integers(0, 39))].update(row)
    (file := served.server.home / "rows.csv").write_text(samples.csv_text(rows, delimiter=separator))
    answers, warnings, _ = by_batch(served, kind, file.read_bytes(), shard_rows)
    if (online := by_sdk(served, kind, file)) is None:
        assert None in answers
    else:
        assert answers == close_to(online)
        assert {one.reason for one in warnings} == {one.reason for one in served.kiln.predict(kind, file).warnings}


def test_the_last_shard_can_decide_how_the_first_is_read(served):
    rows = [{"size": "3,125", "when": "02/11/2024", "member": "", "note": "so"}] * 60
    content = samples.csv_text([*rows, {**rows[0], "size": "2,5", "when": "25/01/2024"}], delimiter=";").encode()
    answers, warnings, shards = by_batch(served, "table", content, shard_rows=10)
    [meant] = by_sdk(served, "table", [{**rows[0], "size": 3.125, "when": "2024-11-02"}])
    assert shards > 3 and answers[:60] == close_to([meant] * 60)
    assert [one.reason for one in warnings] == ["OTHER_DECIMAL_MARK", "OTHER_DATE_ORDER", "MISSING_VALUE"]
    assert "61 rows" in warnings[2].message


def test_a_forecast_is_the_same_online_and_in_a_batch_job(served):
    future = {"day": "2023-02-11", "shop": "large", "sold": None}
    (file := served.server.home / "rows.csv").write_text(samples.csv_text([*samples.sales(40), future]))
    assert by_batch(served, "series", file.read_bytes(), 8)[0] == close_to(online := by_sdk(served, "series", file))
    assert len(online) == 3


def test_null_and_nan_in_json_are_missing_and_warnings_come_with_the_reply(served):
    def infer(size):
        row = {"size": size, "when": "2024-03-05", "member": "yes", "note": None}
        inputs = [{"name": name, "shape": [1], "datatype": "BYTES", "data": [value]} for name, value in row.items()]
        return post(served, "/v2/models/table/infer", {"inputs": [{**inputs[0], "datatype": "FP64"}, *inputs[1:]]})

    null, nan, infinity = map(infer, [None, math.nan, math.inf])
    assert null == nan and null["outputs"] == infinity["outputs"] and infer(3)["warnings"] == []
    assert [one["reason"] for one in infinity["warnings"]] == ["INFINITE_VALUE", "MISSING_VALUE"]
    tensor = {"shape": [1, 4], "values": [None, math.nan, 1, 2]}
    assert post(served, "/netkiln.v1.Predictions/Predict", {"model": "imported", "tensors": [tensor]})["tensors"]


def test_a_bundle_of_each_kind_answers_alike_on_a_second_server(served, express, tmp_path):
    with express.client() as second:
        for kind, (rows, _) in training_rows().items():
            served.kiln.model(kind).export(tmp_path / "model.kiln")
            moved = second.import_model(tmp_path / "model.kiln", name=f"bundled-{kind}")
            assert list(map(plain, moved.predict(rows))) == close_to(by_sdk(served, kind, rows))
