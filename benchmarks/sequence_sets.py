"""The data for `transduce`. Joined recordings, captions and clips are composed, each part from its own originals."""

import gzip
import zipfile
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from tests.support.samples import csv_text, picture, saved, wav, zipped

WORDS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}


def tatoeba(data, folder):
    """A twentieth of the English sentences, with all their translations, are the test part."""
    parts = {"train": [], "test": []}
    for line in gzip.decompress((data / "tatoeba/fra.txt.gz").read_bytes()).splitlines(True):
        parts["train" if zlib.crc32(line.partition(b"\t")[0]) % 20 else "test"].append(line)
    for name, lines in parts.items():
        (folder / f"{name}.tsv").write_bytes(b"english\tfrench\n" + b"".join(lines))
    return [folder / "train.tsv", "--target", "french", "--task", "transduce"], [folder / "test.tsv"]


def archive(folder, suffix, make):
    """`make` gives a part's files, each with its text."""
    for part in ("train", "test"):
        files, texts = zip(*make(part, np.random.default_rng(len(part))), strict=True)
        named = {f"media/{n}.{suffix}": file for n, file in enumerate(files)}
        table = csv_text([{"file": name, "text": text} for name, text in zip(named, texts, strict=True)])
        (folder / f"{part}.zip").write_bytes(zipped({"rows.csv": table, **named}))
    return [folder / "train.zip", "--task", "transduce"], [folder / "test.zip"]


def recordings(data, part):
    """Each one's digit, speaker and file. Indexes 0 to 4 are the test part."""
    with zipfile.ZipFile(data / "fsdd/recordings.zip") as found:
        names = {name: name.rpartition("/")[2][:-4].split("_") for name in found.namelist() if name.endswith(".wav")}
        return [
            (int(digit), who, found.read(name))
            for name, (digit, who, index) in names.items()
            if (int(index) < 5) == (part == "test")
        ]


def spoken_digits(data, folder):
    return archive(folder, "wav", lambda part, _: [(file, WORDS[digit]) for digit, _, file in recordings(data, part)])


def spoken_numbers(data, folder):
    def make(part, chance):
        speakers = {}
        for digit, who, file in recordings(data, part):
            speakers.setdefault(who, []).append((WORDS[digit], soundfile.read(BytesIO(file))[0]))
        for _ in range(6000 if part == "train" else 500):
            own = speakers[chance.choice(list(speakers))]
            words, clips = zip(*(own[n] for n in chance.integers(len(own), size=chance.integers(2, 6))), strict=True)
            yield wav(np.concatenate([np.pad(clip, (0, chance.integers(1200))) for clip in clips])), " ".join(words)

    return archive(folder, "wav", make)


def mnist(data, part):
    prefix = data / "mnist" / ("train" if part == "train" else "t10k")
    images, labels = (
        gzip.decompress(Path(f"{prefix}-{kind}-ubyte.gz").read_bytes()) for kind in ("images-idx3", "labels-idx1")
    )
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def captions(data, folder):
    def make(part, chance):
        images, labels = mnist(data, part)
        for _ in range(20_000 if part == "train" else 2000):
            rows = chance.integers(len(images), size=chance.integers(2, 5))
            room = 28 * (4 - len(rows))
            line = np.pad(np.hstack(images[rows]), [(0, 0), (left := chance.integers(room + 1), room - left)])
            yield picture(line), " ".join(WORDS[label] for label in labels[rows])

    return archive(folder, "png", make)


def clips(data, folder):
    def make(part, chance):
        images, labels = mnist(data, part)
        for row in chance.permutation(len(images))[: 8000 if part == "train" else 1000]:
            name, start, frames = chance.choice(list(MOVES)), chance.integers(13, size=2), []
            for step in range(count := chance.integers(4, 7)):
                top, left = (
                    round(6 + way * (12 * step / (count - 1) - 6)) if way else at
                    for way, at in zip(MOVES[name], start, strict=True)
                )
                frames.append(Image.fromarray(np.pad(images[row], [(top, 12 - top), (left, 12 - left)])))
            word = WORDS[labels[row]]
            yield (
                saved(frames[0].save, "GIF", save_all=True, append_images=frames[1:]),
                f"{'an' if word == 'eight' else 'a'} {word} moves {name}",
            )

    return archive(folder, "gif", make)
