"""Trains with default settings through the CLI, times it from submission to a served model, and scores the test part.

    python -m benchmarks.quality DATA_FOLDER [NAME...] [--seed N]

DATA_FOLDER is laid out as docs/benchmarks.md describes. Defaults are never chosen by these scores.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import sequence_sets
from netkiln.protocol.metric_text import HEADLINE_METRICS
from tests.support.processes import Server

WARM_UP_S = 5  # The worker's spare process imports torch meanwhile.


def idx_files(folder):
    return [
        [folder / f"{part}-images-idx3-ubyte.gz", "--labels", folder / f"{part}-labels-idx1-ubyte.gz"]
        for part in ("train", "t10k")
    ]


def cut(file, folder, at, header=b""):
    """Two files: what comes before `at`, and the rest."""
    content, parts = file.read_bytes(), [folder / f"{part}{file.suffix}" for part in ("train", "test")]
    parts[0].write_bytes(content[: at(content)])
    parts[1].write_bytes(header + content[at(content) :])
    return parts


def shakespeare(data, folder):
    return [[part] for part in cut(data / "tinyshakespeare/input.txt", folder, lambda text: int(0.9 * len(text)))]


def temperatures(data, folder):
    def last_730_days(content):
        return len(b"".join(content.splitlines(True)[:-730]))

    training, test = cut(data / "timeseries/daily-min-temperatures.csv", folder, last_730_days, b"Date,Temp\n")
    return [training, "--target", "Temp"], [test]


def every_fifth(file, folder, *options):
    header, *rows = file.read_bytes().splitlines(True)
    parts = folder / "train.csv", folder / "test.csv"
    for part, held in zip(parts, (False, True), strict=True):
        part.write_bytes(header + b"".join(row for n, row in enumerate(rows, 1) if (n % 5 == 0) == held))
    return [parts[0], *options], [parts[1]]


def adult(data, folder):
    (test := folder / "adult.test").write_text((data / "adult/adult.test").read_text().replace(".\n", "\n"))
    return [data / "adult/adult.data", "--target", 15], [test]


def mnist(preset):
    def parts(data, _):
        training, test = idx_files(data / "mnist")
        return [*training, "--preset", preset], test

    return parts


# The arguments of `train` and of `evaluate`, given the data's folder and one for scratch files.
SETS = {
    "mnist": lambda data, _: idx_files(data / "mnist"),
    "fashion-mnist": lambda *_: idx_files(Path("/usr/share/datasets/fashion-mnist")),
    "cifar10": lambda data, _: [[data / "cifar10/cifar10-jpg.tar.gz"]] * 2,
    "shakespeare": shakespeare,
    "sst2": lambda data, _: ([data / "sst2/train.tsv", "--target", 2], [data / "sst2/test.tsv"]),
    "temperatures": temperatures,
    "adult": adult,
    "housing": lambda data, folder: every_fifth(
        data / "california-housing/housing.csv", folder, "--target", "median_house_value"
    ),
    "movielens": lambda data, folder: every_fifth(data / "ml-latest-small/ratings.csv", folder, "--target", "rating"),
    "usps": lambda data, _: (
        [data / "usps/zip.train.gz", "--target", 1, "--set", "image_shape=16x16"],
        [data / "usps/zip.test.gz"],
    ),
    "tatoeba": sequence_sets.tatoeba,
    "spoken-digits": sequence_sets.spoken_digits,
    "spoken-numbers": sequence_sets.spoken_numbers,
    "captions": sequence_sets.captions,
    "clips": sequence_sets.clips,
    "mnist-accurate": mnist("accurate"),
    "lenet-5": mnist("lenet-5"),
    "boosted-lenet-4": mnist("boosted-lenet-4"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=[name for name in SETS if name != "mnist-accurate"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--held-out", action="store_true", help="show validation only, as when choosing defaults")
    options = parser.parse_args()
    with TemporaryDirectory() as home, Server(Path(home)) as server:
        for name in options.names:
            training, test = SETS[name](options.data, Path(home))
            time.sleep(WARM_UP_S)
            start = time.monotonic()
            job = server.json("train", *training, "--name", name, "--set", f"seed={options.seed}")
            seconds = time.monotonic() - start
            scored = {"metrics": {}} if options.held_out else server.json("evaluate", name, *test)
            spec = job["resolved_spec"]
            how = f"{spec['epochs']} epochs on {spec['device']} in {spec['precision']}"
            test, held = (
                {key: round(one["metrics"][key], 4) for key in HEADLINE_METRICS if key in one["metrics"]}
                for one in (scored, job)
            )
            print(f"{name}: {seconds:.1f} s, {how}, test {test}, validation {held}", flush=True)


if __name__ == "__main__":
    main()
