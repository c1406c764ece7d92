"""The presets net-1 to net-5 on USPS: from 320 training digits, drawn ten times, and from all of them.

python -m benchmarks.digit_networks DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.in_process import scorer
from tests.support.samples import npz


def as_file(rows):
    return npz(x=rows[:, 1:].astype(np.float32), y=rows[:, 0])


def main():
    training, test = (np.loadtxt(Path(sys.argv[1], f"usps/zip.{part}.gz")) for part in ("train", "test"))
    test = as_file(test)
    with scorer() as score:
        for preset in (f"net-{number}" for number in range(1, 6)):
            few = [
                score(
                    as_file(np.random.default_rng(seed).permutation(training)[:320]),
                    test,
                    preset=preset,
                    seed=seed,
                    validation_fraction=0,
                )["accuracy"]
                for seed in range(10)
            ]
            whole = score(as_file(training), test, preset=preset)["accuracy"]
            print(f"{preset}: {np.mean(few):.1%} ± {np.std(few):.1%} from 320, {whole:.1%} from all", flush=True)


if __name__ == "__main__":
    main()
