"""Records a home folder with a small model of every kind, some inputs, and the answers to them.

Run it with a release installed, to make that release's fixture: python -m tests.releases.record FILE.tar.xz
"""

import json
import os
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import samples
from tests.support.graphs import adder
from tests.support.processes import Server

SMALL_RNN = ["--set", "network={kind: gru, hidden: 8, embedding: 8, layers: 1}", "--set", "epochs=2"]
SMALL_MLP = ["--set", "network.hidden=[8]", "--set", "epochs=5"]

SET_UP = [
    ["train", "digits.npz", "--name", "digits", *SMALL_MLP],
    ["models", "quantise", "digits", "digits.npz"],
    ["train", "customers.csv", "--name", "churn", "--target", "churned", *SMALL_MLP],
    ["train", "ratings.csv", "--name", "taste", "--target", "rating", "--set", "network={kind: factors, size: 4}"],
    ["train", "reviews.csv", "--name", "mood", "--target", "mood", "--set", "inputs=text", *SMALL_RNN],
    ["train", "story.txt", "--name", "story", *SMALL_RNN],
    ["train", "sales.csv", "--name", "sales", "--target", "sold", "--set", "horizon=3", *SMALL_RNN],
    ["train", "phrases.csv", "--name", "french", "--task", "transduce", "--set", "tokens=characters", *SMALL_RNN],
    ["train", "notes.zip", "--name", "notes", *SMALL_RNN],
    ["models", "import", "adder.onnx", "--name", "adder"],
    ["models", "alias", "digits@canary", "1=90", "2=10"],
    ["batch", "churn", "new-customers.csv", "--output", "scores.csv"],
    ["models", "export", "churn", "churn.onnx"],
]
QUESTIONS = [
    ["predict", "digits:1", "digit.png"],
    ["predict", "digits:2", "digit.png"],
    ["predict", "churn", "new-customers.csv"],
    ["predict", "taste", "pairs.csv"],
    ["predict", "taste", "pairs.csv", "--top", "2"],
    ["predict", "mood", "--text", "a lovely film"],
    ["generate", "story", "--prompt", "the cat", "--max-tokens", "20", "--temperature", "0"],
    ["predict", "sales", "sales.csv"],
    ["predict", "french", "--text", "one two"],
    ["predict", "notes", "note.wav"],
    ["predict", "adder", "numbers.csv"],
]


def day_first(rows):
    return [{**row, "joined": "/".join(reversed(row["joined"].split("-")))} for row in rows]


def inputs():
    images, labels, held_out, _ = samples.digits()
    customers = [{**row, "member": row["age"] % 2 == 0} for row in day_first(samples.customers(80))]
    clips = {f"{note}/{n}.wav": samples.wav(samples.tune(note, seed=n)) for note in ("do", "mi") for n in range(3)}
    tables = {
        "customers.csv": customers,
        "new-customers.csv": [{**row, "joined": "02/03/2021"} for row in customers[:3]],
        "ratings.csv": samples.ratings(),
        "pairs.csv": [{"user": 0, "movie": "m0"}, {"user": 1, "movie": "m2"}],
        "reviews.csv": samples.reviews(40),
        "sales.csv": samples.sales(60),
        "phrases.csv": samples.phrases(40),
        "numbers.csv": [{"a": 1, "b": 2, "c": 3, "d": 4.5}],
    }
    return {
        **{name: samples.csv_text(rows).encode() for name, rows in tables.items()},
        "digits.npz": samples.npz(x=images[:100], y=labels[:100]),
        "digit.png": samples.picture(held_out[0]),
        "story.txt": samples.story(60).encode(),
        "notes.zip": samples.zipped(clips),
        "note.wav": clips["mi/0.wav"],
        "adder.onnx": adder(1),
    }


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def record(target):
    with TemporaryDirectory() as folder:
        root = Path(folder)
        os.chdir(samples.write_files(root / "inputs", inputs()))
        (root / "home").mkdir()
        with Server(root / "home") as server:
            for command in SET_UP:
                server.cli(*command)
            answers = [{"command": command, "answer": server.json(*command)} for command in QUESTIONS]
        (root / "answers.json").write_text(json.dumps(answers))
        with tarfile.open(target, "w:xz") as archive:
            for pattern in ("home/netkiln.db*", "home/artifacts", "inputs", "answers.json"):
                for path in root.glob(pattern):
                    archive.add(path, path.relative_to(root), filter=without_owner)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
