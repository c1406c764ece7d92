import re
from pathlib import Path

import pytest

from docs import reference
from netkiln.client.spec_files import merge_spec
from tests.support.jobs import evaluate, train
from tests.support.samples import customers, digits, json_lines, npz, ratings, sales, story

ROOT = Path(__file__).parents[1]


def test_the_reference_is_fresh():
    assert reference.PAGE.read_text() == reference.page(), "Run make docs."


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []


def test_the_readmes_python_runs(server, monkeypatch):
    monkeypatch.setenv("NETKILN_ADDRESS", server.address)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["answers"].labels == ["0", "1", "2"]


def data_for(example):
    """An example whose data is small has it beside it, under the name that its first line gives."""
    if named := re.search(r"examples/(\w+\.csv)", example.read_text()):
        return (ROOT / "examples" / named[1]).read_bytes()
    made = {"subwords": story, "forecast": sales, "table": customers, "ratings": ratings, "logistic": customers}
    rows = made.get(example.stem, lambda: None)()
    return rows and (rows.encode() if isinstance(rows, str) else json_lines(rows))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_each_example_trains(store, example):
    job = train(store, data_for(example), spec=merge_spec(example, {}))
    assert job.result.version == 1, job.error
    metrics = evaluate(store, "m", data_for(example) or npz(x=digits()[2], y=digits()[3])).result.metrics
    if example.stem == "xor-perceptron":
        assert metrics["accuracy"] <= 0.75
    elif example.stem.startswith(("xor", "circle")):
        assert metrics["accuracy"] >= 0.97
    else:
        assert metrics.get("accuracy", 0) > 0.85 or metrics.get("r2", 0) > 0.8 or metrics["nats_per_char"] < 1
