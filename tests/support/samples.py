"""Small data for the tests: scikit-learn's bundled digits, and writers for each format."""

import csv
import json
import struct
import tarfile
import zipfile
from functools import cache
from io import BytesIO, StringIO

import numpy as np
from PIL import Image

QUICK = {"network": {"kind": "mlp", "hidden": [16]}, "epochs": 1}


@cache
def digits():
    """Training images and labels, then held-out ones. Images are 8x8, from 0 to 255."""
    from sklearn.datasets import load_digits

    found = load_digits()
    images, held_out = (found.images * 255 / 16).round().astype(np.uint8), np.arange(len(found.target)) % 5 == 4
    return images[~held_out], found.target[~held_out], images[held_out], found.target[held_out]


def saved(write, *arguments, **options):
    file = BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def npy(array):
    return saved(np.save, array)


def npz(**arrays):
    return saved(np.savez_compressed, **arrays)


def idx(array):
    code = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def picture(image, format="PNG", **options):
    return saved((image if isinstance(image, Image.Image) else Image.fromarray(image)).save, format, **options)


def class_folders(images, labels, prefix=""):
    return {
        f"{prefix}{label}/{row:04}.png": picture(image)
        for row, (image, label) in enumerate(zip(images, labels, strict=True))
    }


def zipped(files):
    content = BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files, compression=""):
    content = BytesIO()
    with tarfile.open(fileobj=content, mode=f"w:{compression}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, BytesIO(data))
    return content.getvalue()


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def story(sentences=600):
    """Text with a grammar that is quick to learn, in several scripts."""
    chance = np.random.default_rng(0)
    words = [["the cat", "my dog", "кот", "猫"], ["sees", "likes"], ["a bird", "the café", "🐟"]]
    return "".join(" ".join(chance.choice(choices) for choices in words) + ".\n" for _ in range(sentences))


def reviews(rows=400, seed=0):
    chance = np.random.default_rng(seed)
    fillers, moods = (
        ["the", "film", "was", "rather", "plot", "and"],
        {"good": ["great", "lovely"], "bad": ["awful", "dull"]},
    )

    def review(mood):
        words = [*chance.choice(fillers, chance.integers(2, 12)), chance.choice(moods[mood])]
        return {
            "text": " ".join(chance.permutation(words)),
            "mood": mood,
            "stars": 1e6 + (4.5 if mood == "good" else 1.5),
        }

    return [review(str(chance.choice(list(moods)))) for _ in range(rows)]


def sales(days=300):
    """Two shops of very different sizes, with a weekly cycle, gaps and rows in no order."""
    chance = np.random.default_rng(0)
    rows = [
        {"day": str(np.datetime64("2023-01-01") + day), "shop": shop, "sold": size * (3 + np.sin(day * 2 * np.pi / 7))}
        for shop, size in (("small", 1), ("large", 1000))
        for day in range(days)
        if chance.random() > 0.05 or day == days - 1
    ]
    return list(chance.permutation(rows))


def json_lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


def customers(rows=400, seed=0):
    """Every role of column, with gaps. Those on the plan 007 leave, and so do the young."""
    chance = np.random.default_rng(seed)

    def customer(number):
        age, plan = int(chance.integers(18, 80)), str(chance.choice(["007", "Basic", "Gold é"]))
        return {
            "customer_id": f"c{seed}-{number}",
            "age": age,
            "plan": plan,
            "spend": None if number % 9 == 3 else round(chance.normal(1e9, 30), 2),
            "joined": str(np.datetime64("2020-01-13") + chance.integers(900)),
            "churned": "é" if plan == "007" or age < 30 else "007",
        }

    return [customer(number) for number in range(rows)]


def ratings():
    """Even users like even items. Each has rated two thirds of the items."""
    return [
        {"user": user, "movie": f"m{item}", "rating": 5 if (user + item) % 2 == 0 else 1}
        for user in range(40)
        for item in range(30)
        if (user + item) % 3
    ]


def csv_text(rows, **options):
    file = StringIO()
    writer = csv.DictWriter(file, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def wav(samples, rate=8000, format="WAV"):
    import soundfile

    return saved(soundfile.write, samples, rate, format=format)


NOTES = {"do": 400, "ré": 1000, "mi": 2200}


def tune(notes, rate=8000, seed=0):
    chance, seconds = np.random.default_rng(seed), np.arange(rate // 6) / rate
    tones = [np.sin(2 * np.pi * NOTES[note] * chance.uniform(0.95, 1.05) * seconds) for note in notes.split()]
    return 0.5 * np.concatenate([tone * np.hanning(len(tone)) for tone in tones])


def phrases(rows=300, seed=0):
    """One to three numbers in English and in French."""
    chance, words = np.random.default_rng(seed), [("zero", "zéro"), ("one", "un"), ("two", "deux"), ("six", "six")]
    chosen = [chance.choice(words, chance.integers(1, 4)).T for _ in range(rows)]
    return [{"english": " ".join(english), "french": " ".join(french)} for english, french in chosen]
