import re
import shlex
from pathlib import Path

import click
import pytest
import yaml

from docs import reference
from netkiln.cli import netkiln
from netkiln.client.spec_files import merge_spec
from netkiln.client.yaml_values import parse_yaml
from netkiln.specs import TrainingSpec
from tests.support.jobs import evaluate, train
from tests.support.samples import customers, digits, json_lines, npz, phrases, ratings, sales, story

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_fresh():
    assert reference.PAGE.read_text() == reference.page(), "Run make docs."


def test_links_lead_somewhere():
    links = [
        (page.parent / (path or page.name), anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text())
    ]
    broken = [(path, anchor) for path, anchor in links if not path.exists() or (anchor and anchor not in anchors(path))]
    assert links and broken == []


def test_the_python_runs(server, monkeypatch):
    monkeypatch.setenv("NETKILN_ADDRESS", server.address)
    names = {}
    for code in blocks("python", [ROOT / "README.md", ROOT / "docs/api.md", ROOT / "docs/batch.md"]):
        exec(code, names)
    assert names["answers"].labels == names["labels"][:3] == ["0", "1", "2"] and len(names["labels"]) == 1797
    assert names["young"].label == "true" and "'abc'" in names["bad"].error


def test_the_specs_are_valid():
    assert [TrainingSpec.parse(yaml.safe_load(block)) for block in blocks("yaml", [ROOT / "docs/spec.md"])]


def test_each_command_has_such_options_and_spec_keys():
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("netkiln ")]
    assert len(lines) > 40
    for line in lines:
        command, words = netkiln, shlex.split(line, comments=True)[1:]
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        options = command.make_parser(click.Context(command)).parse_args(words)[0]
        pairs = (one.partition("=") for one in options.get("assignments", ()))
        TrainingSpec.parse(merge_spec(None, {key: parse_yaml(value, line) for key, _, value in pairs}))


def data_for(example):
    """An example whose data is small has it beside it, under the name that its first line gives."""
    if named := re.search(r"examples/(\w+\.csv)", example.read_text()):
        return (ROOT / "examples" / named[1]).read_bytes()
    made = {"subwords": story, "forecast": sales, "table": customers, "ratings": ratings, "logistic": customers}
    made["translate"] = phrases
    rows = made.get(example.stem, lambda: None)()
    return rows and (rows.encode() if isinstance(rows, str) else json_lines(rows))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_each_example_trains(store, example):
    job = train(store, data_for(example), spec=merge_spec(example, {}))
    assert job.result.version == 1, job.error
    metrics = evaluate(store, "m", data_for(example) or npz(x=digits()[2], y=digits()[3])).result.metrics
    if example.stem == "xor-perceptron":
        assert metrics["accuracy"] <= 0.75
    elif example.stem == "translate":
        assert metrics["exact_match"] > 0.9
    elif example.stem.startswith(("xor", "circle")):
        assert metrics["accuracy"] >= 0.97
    else:
        assert metrics.get("accuracy", 0) > 0.85 or metrics.get("r2", 0) > 0.8 or metrics["nats_per_char"] < 1
