"""Warnings reach users through the CLI, the SDK and each protocol."""

import pytest

from netkiln import NetkilnWarning
from netkiln.findings import Findings
from tests.support.samples import csv_text, customers

SMALL = ["--target", "churned", "--set", "network.hidden=[4]", "--set", "epochs=3"]


def reasons(document):
    return [warning["reason"] for warning in document["warnings"]]


def test_a_promotion_names_the_old_version_and_its_score(express, tmp_path):
    (file := tmp_path / "customers.csv").write_text(csv_text(customers(200)))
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
    for column in [0, *range(25)]:
        findings.add("ODD", f"Column {column} is odd.", 2, "x")
    messages = [warning.message for warning in findings.warnings()]
    assert messages[0] == "Column 0 is odd. That is so in 4 rows, such as 'x'."
    assert messages[20:] == ["5 more like these are not listed."]
