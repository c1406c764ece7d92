"""Warnings reach users through the CLI, the SDK and each protocol."""

import json

import numpy as np
import pytest
import tritonclient.grpc as triton

from netkiln import NetkilnWarning
from netkiln_core.formats.findings import Findings
from tests.support.graphs import adder, install
from tests.support.samples import csv_text, customers, story

SMALL = ["--target", "churned", "--set", "network.hidden=[4]", "--set", "epochs=3"]


def reasons(document):
    return [warning["reason"] for warning in document["warnings"]]


def test_a_promotion_names_the_old_version_and_its_score(express, tmp_path):
    file = tmp_path / "customers.csv"
    file.write_text(csv_text(customers(200)))
    first = express.json("train", file, "--name", "warned", *SMALL)
    assert first["warnings"] == [] == express.json("models", "list")["warnings"]

    second = express.json("train", file, "--name", "warned", *SMALL, "--promote", "--set", "validation_fraction=0")
    assert reasons(second) == ["NO_VALIDATION", "PROMOTED"]
    assert f"from warned:1 (accuracy {first['metrics']['accuracy']:.2%})" in second["warnings"][1]["message"]
    assert express.cli("jobs", "watch", second["id"]).stderr.count("Warning: No row is held out") == 1
    assert reasons(express.json("models", "show", "warned:2")) == ["NO_VALIDATION"]

    assert reasons(express.json("models", "alias", "warned@default", "1=1", "2=1")) == []
    with express.client() as kiln, pytest.warns(NetkilnWarning, match=r"from warned:2 \(no score\)"):
        assert [warning.reason for warning in kiln.set_alias("warned", "default", 1)] == ["PROMOTED"]


def test_findings_add_up_and_a_long_list_is_cut_with_a_notice():
    findings = Findings()
    for column in [0, *range(25)]:  # Column 0 is reported twice.
        findings.add("ODD", f"Column {column} is odd.", 2, "x")
    messages = [warning.message for warning in findings.warnings()]
    assert messages[0] == "Column 0 is odd. That is so in 4 rows, such as 'x'."
    assert messages[20:] == ["5 more like these are not listed."]


def test_a_predictions_warnings_reach_each_client(express, tmp_path):
    rows = [{"town": town, "n": n, "y": town} for n in range(20) for town in ("Самара", "Пермь")]
    file = tmp_path / "towns.csv"
    file.write_text(csv_text(rows), "koi8-r")
    trained = express.json(
        "train", file, "--name", "towns", "--target", "y", "--encoding", "koi8-r", "--set", "epochs=9"
    )
    assert trained["warnings"] == []
    assert express.json("predict", "towns", file)["predictions"][0]["label"] == "Самара"
    assert "Warning: 'town' has a value" in express.cli("predict", "towns", file, "--encoding", "cp1251").stderr

    with express.client() as kiln, pytest.warns(NetkilnWarning, match="'Омск'") as shown:
        answers = [kiln.predict("towns", [{"town": town, "n": 1}]) for town in ("Омск", "Уфа")]
    assert len(shown) == 1 and "'Уфа'" in answers[1].warnings[0].message

    inputs = [triton.InferInput(name, [1], "BYTES") for name in ("town", "n")]
    for tensor, text in zip(inputs, ["Омск", "1"], strict=True):
        tensor.set_data_from_numpy(np.array([text.encode()], object))
    with triton.InferenceServerClient(express.address) as client:
        listed = client.infer("towns", inputs).get_response().parameters["warnings"].string_param
    assert reasons({"warnings": json.loads(listed)}) == ["UNSEEN_CATEGORY"]


def test_a_prompts_unseen_characters_are_warned_of(express):
    with express.client() as kiln:
        writer = kiln.train(story(40).encode(), name="wary", epochs=1, network={"hidden": 8}).wait()
        assert writer.generate("the cat", max_tokens=3).warnings == []
        assert "'Ω'" in writer.generate("the Ω", max_tokens=3).warnings[0].message


def test_an_imported_model_gets_every_missing_cell_as_nan(express, tmp_path):
    file = tmp_path / "gaps.csv"
    file.write_text("a,b,c,d\n1,,inf,N/A\n")
    with express.client() as kiln:
        model = install(kiln, tmp_path, "gappy", adder(1))
        for given in (file, [{"a": 1, "b": None, "c": np.inf, "d": np.nan}]):
            answer = model.predict(given)
            np.testing.assert_array_equal(answer.outputs["y"], [[2, np.nan, np.nan, np.nan]])
            assert {warning.reason for warning in answer.warnings} == {"MISSING_VALUE", "INFINITE_VALUE"}
