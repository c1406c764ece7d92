"""Small data for the tests: scikit-learn's bundled digits, and writers for each format."""

import struct
import tarfile
import zipfile
from functools import cache
from io import BytesIO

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
