"""Replays the service image's install step in a clean environment, serves a model from it, and gives its size.

python -m benchmarks.service_image
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support import processes
from tests.support.graphs import adder, install

ROOT = Path(__file__).parents[1]


def main():
    dockerfile = (ROOT / "Dockerfile").read_text()
    with TemporaryDirectory() as folder:
        (source := Path(folder, "src")).mkdir()
        for name in [name for line in re.findall(r"(?m)^COPY (?!--)(.*) \S+$", dockerfile) for name in line.split()]:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        subprocess.run([sys.executable, "-m", "venv", target := Path(folder, "netkiln")], check=True)
        step = re.search(r"AS build-service\nRUN (.*)", dockerfile)[1].replace("/opt/netkiln", str(target))
        os.environ.pop("PYTHONPATH", None)
        subprocess.run(f"{step} --quiet -c constraints.txt", shell=True, check=True, cwd=source)
        processes.COMMAND[:] = [target / "bin/netkiln"]
        with processes.Server(Path(folder), "serve") as server, server.client() as kiln:
            assert install(kiln, Path(folder), "m", adder(1)).predict(np.ones((1, 4))).outputs["y"].tolist() == [
                [2] * 4
            ]
        assert not list(target.glob("lib/*/site-packages/torch"))
        size_bytes = sum(file.lstat().st_size for file in target.rglob("*"))
        print(f"It serves a model, has no torch, and takes {size_bytes / 1e6:.0f} MB above the base image.")


if __name__ == "__main__":
    main()
