import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netkiln.protocol.metric_text import metrics_text
from netkiln_core.runtime.sessions import Session
from tests.support.processes import free_port, run_cli
from tests.support.samples import class_folders, digits, idx, npy, picture, write_files

X, Y, HELD_X, HELD_Y = digits()


@pytest.fixture
def files(tmp_path):
    contents = {
        "x.gz": gzip.compress(idx(X)),
        "y.gz": gzip.compress(idx(Y.astype("u1"))),
        "few.npy": npy(Y[:9]),
        "one.npy": npy(X[1]),
        "a": picture(X[0]),  # An image without an extension.
        **class_folders(HELD_X, HELD_Y, "held/"),
    }
    return write_files(tmp_path, contents)


def test_a_new_users_first_commands(server, files):
    train = ["train", files / "x.gz", "--labels", files / "y.gz", "--name", "first", "--set", "network=mlp"]
    job = server.json(*train, "--set", "epochs=8", "--set", "network.hidden=[64]")
    assert job["state"] == "SUCCEEDED" and job["resolved_spec"]["network"]["hidden"] == [64]
    shown = server.json("models", "show", "first")
    assert (shown["name"], shown["version"], shown["parameters"]) == ("first", 1, 65 * 64 + 65 * 10)

    scored = server.json("evaluate", "first", files / "held")
    assert scored["rows"] == len(HELD_Y) and scored["metrics"]["accuracy"] > 0.85
    answer = server.json("predict", "first", files / "held")
    right = [row["label"] == Path(row["input"]).parent.name for row in answer["predictions"]]
    assert (answer["model"], answer["version"], np.mean(right)) == ("first", 1, scored["metrics"]["accuracy"])

    server.cli("models", "export", "first", files / "m.onnx")
    [exported] = Session((files / "m.onnx").read_bytes()).run({"image": X[:2, None].astype(np.float32)})
    answer = server.json("predict", "first", files / "a", files / "one.npy")
    served = [list(row["probabilities"].values()) for row in answer["predictions"]]
    np.testing.assert_allclose(served, exported, atol=1e-5)

    second = server.cli(*train, "--set", "epochs=1")
    assert "not the default" in second.stdout and "samples/s" in second.stderr
    suggested_command = re.search(r"netkiln (models alias .*)", second.stdout)[1]
    server.cli(*suggested_command.split())
    assert re.search(r"first:2 +default", server.cli("models", "list").stdout)

    assert "Published first:1" in server.cli("jobs", "logs", job["id"]).stdout
    assert job["id"] in server.cli("jobs", "list", "--state", "succeeded").stdout
    dataset = job["training"]["dataset"]
    assert server.json("datasets", "show", dataset)["parts"][0]["row_shape"] == [8, 8]
    for kind, id in (("jobs", job["id"]), ("datasets", dataset), ("models", "first")):
        server.cli(kind, "delete", id)
        assert id not in server.cli(kind, "list").stdout


def test_a_failed_job_exits_non_zero_with_one_document(server, files):
    train = ["train", files / "x.gz", "--labels", files / "y.gz", "--name", "wild", "--set", "learning_rate=1e20"]
    job_id = server.cli(*train, "--detach").stdout.strip()
    job = server.json("jobs", "watch", job_id, status=1)
    assert (job["state"], job["error"]["reason"]) == ("FAILED", "DIVERGED")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train x.gz --labels y.gz --name m --set epoch=3", "Did you mean 'epochs'"),
        ("train x.gz --labels few.npy --name m", "9 labels"),
        ("train missing.npz --name m", "missing.npz cannot be read"),
        ("predict digits few.npy", "shape [9]"),
        ("models export digits no/such/folder.onnx", "cannot be written"),
        ("jobs show nothing", "no job 'nothing'"),
    ],
)
def test_a_mistake_gets_one_line(server, files, monkeypatch, arguments, words):
    monkeypatch.chdir(files)
    [line] = server.cli(*arguments.split(), status=1).stderr.splitlines()
    assert words in line


def test_a_port_in_use_a_missing_server_and_an_open_host_each_get_one_sentence(server, tmp_path):
    up = ["up", "--home", tmp_path]
    commands_by_expected_words = {
        "with --port": [*up, "--port", server.settings["port"]],
        "with --http-port": [*up, "--port", 0, "--http-port", server.settings["http_port"]],
        "--trust-network": [*up, "--host", "0.0.0.0"],
        "netkiln up": ["jobs", "list"],
    }
    for words, arguments in commands_by_expected_words.items():
        [line] = run_cli(*arguments, status=1, address=f"127.0.0.1:{free_port()}").stderr.splitlines()
        assert words in line and ". " not in line


def test_a_missing_extra_gives_the_install_command():
    without_celery = "import sys; sys.modules['celery'] = None; from netkiln.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", without_celery, "worker"], capture_output=True, text=True)
    assert done.returncode == 1 and "pip install '.[workers,cpu]'" in done.stderr


def test_the_demo_recognises_held_out_digits_and_writes_text():
    shown = run_cli("demo").stdout
    right, rows = re.search(r"(\d+) of (\d+) held-out", shown).groups()
    assert int(right) / int(rows) > 0.97 and len(shown.partition("New text")[2]) > 400


def test_a_targets_name_does_not_make_its_metric_a_percentage():
    assert metrics_text({"rmse/power": 2.5, "wer": 0.25}) == "rmse/power 2.5, wer 25.00%"
