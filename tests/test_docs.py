import re
from pathlib import Path

import pytest

from docs import reference
from netkiln.client.spec_files import merge_spec
from tests.support.jobs import train
from tests.support.samples import json_lines, sales, story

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


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.stem)
def test_each_example_trains(store, example):
    spec = merge_spec(example, {})
    data = {"generate": story().encode(), "forecast": json_lines(sales())}.get(spec.get("task"))
    job = train(store, data, spec=spec)
    losses = [event.progress.loss for event in store.jobs.events(job.id, 0)[0] if event.progress.metrics]
    assert job.result.version == 1 and losses[-1] < losses[0] / 1.5
