import bz2
import gzip
import lzma
import struct
import tarfile
from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from netkiln import NetkilnError
from netkiln.files.arrays import StoredArray
from netkiln.files.packing import pack_folder
from netkiln.files.splits import EVALUATION, TRAINING
from netkiln.v1.models_pb2 import ImageFormat
from netkiln_core.formats.description import describe
from netkiln_core.formats.selection import Selection
from tests.support.checks import refused
from tests.support.samples import class_folders, idx, npy, npz, picture, saved, tarred, write_files, zipped

LIMIT = 1 << 24
X = np.random.default_rng(0).integers(0, 256, (6, 5, 7), np.uint8)
Y = np.array([0, 0, 1, 1, 2, 2], np.uint8)
FILES = class_folders(X, Y)


def read(data, labels=None, split="", roles=TRAINING, image_shape=None):
    files = {"data": data, "labels": labels}
    described = {id: content is not None and describe(BytesIO(content), id, LIMIT) for id, content in files.items()}
    for id, dataset in described.items():
        if dataset:
            dataset.id = id
    selection = Selection.of(described["data"], described["labels"] or None, split, roles)
    format = ImageFormat(**dict(zip(["channels", "height", "width"], selection.image_shape(image_shape), strict=True)))
    images, found = selection.load_images(lambda id: BytesIO(files[id]), format, LIMIT, lambda: None)
    assert found.classes == selection.classes
    return images, [found.classes[code] for code in found.codes]


SAME = {
    "idx": (idx(X), idx(Y)),
    "idx-gzip": (gzip.compress(idx(X)), gzip.compress(idx(Y))),
    "idx-big-endian-floats": (idx(X.astype("f4")), idx(Y.astype("i4"))),
    "npy-bz2-xz": (bz2.compress(npy(X)), lzma.compress(npy(Y))),
    "npy-channels-last": (npy(X[..., None]), npy(Y[:, None])),
    "npy-channels-first": (npy(X[:, None]), npy(Y.astype(float))),
    "npy-column-major-one-hot": (npy(np.asfortranarray(X)), npy(np.eye(3)[Y])),
    "npy-text-labels": (npy(X), npy(Y.astype(str))),
    "csv-labels": (npy(X), b"label\r\n0\r\n0\r\n1\r\n1\r\n2\r\n2\r\n"),
    "npy-byte-labels": (npy(X), npy(Y.astype(bytes))),
    "npz-unnamed": (npz(arr_0=Y, arr_1=X),),
    "npz-with-extras": (npz(images=X, Labels=Y, ids=np.arange(6), names=np.array(["a", "b", "c"])),),
    "npz-keras": (npz(x_test=X[:2] * 0, y_test=Y[:2], X_train=X, Y_train=Y, classes=np.arange(3)),),
    "npz-images-only": (npz(x=X), npz(y=Y)),
    "zip": (zipped(FILES),),
    "zip-from-windows": (zipped({name.replace("/", "\\").upper(): data for name, data in FILES.items()}),),
    "zip-from-macos": (zipped({**class_folders(X, Y, "set/"), "__MACOSX/set/0/._a.png": b"?", "set/.DS_Store": b""}),),
    "tar-reversed-with-notes": (tarred({"./README": b"hi", "1/Thumbs.db": b"", **dict(reversed(FILES.items()))}),),
    "tar-gz-with-splits": (tarred({**class_folders(X * 0, Y, "d/Test/"), **class_folders(X, Y, "d/Train/")}, "gz"),),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_rows(form):
    images, labels = read(*SAME[form])
    np.testing.assert_array_equal(images, X[:, None])
    assert labels == ["0", "0", "1", "1", "2", "2"]


def test_a_folder_packs_alike_whatever_its_times_and_hidden_files(tmp_path):
    first = saved(lambda file: pack_folder(write_files(tmp_path / "a", FILES), file))
    second = saved(lambda file: pack_folder(write_files(tmp_path / "b", {".env": b"secret", **FILES}), file))
    assert first == second
    np.testing.assert_array_equal(read(first)[0], X[:, None])


def test_a_link_loop_is_named(tmp_path):
    (write_files(tmp_path, FILES) / "0" / "up").symlink_to(tmp_path)
    with refused("BAD_DATA", "up", "link"):
        pack_folder(tmp_path, BytesIO())


def test_labels_stay_as_written_and_numbers_sort_by_value():
    labels = ["10", "007", "7", "é", "train", "setosa"]
    assert describe(BytesIO(zipped(class_folders(X, labels))), "d", LIMIT).parts[0].classes[2].label == "10"
    assert sorted(read(zipped(class_folders(X, labels)))[1]) == sorted(labels)


def test_utf8_names_without_the_zip_flag_are_read():
    content = zipped(class_folders(X, ["XX"] * 6)).replace(b"XX/", "é/".encode())
    assert set(read(content)[1]) == {"é"}


def test_evaluation_takes_the_test_part_and_split_overrides_it():
    data = npz(train_images=X, train_labels=Y, val_images=X[:3], val_labels=Y[:3], test_images=X[:2], test_labels=Y[:2])
    assert [len(read(data, split=split, roles=EVALUATION)[0]) for split in ("", "val")] == [2, 3]


def test_flat_rows_and_files_take_a_given_shape():
    colour = np.stack([X, X // 2, X // 3], axis=-1)
    images, _ = read(npz(x=colour.reshape(6, -1), y=Y), image_shape="5x7")
    np.testing.assert_array_equal(images, colour.transpose(0, 3, 1, 2))
    assert read(zipped(FILES), image_shape="10x14x3")[0].shape == (6, 3, 10, 14)


def link_archive():
    member = tarfile.TarInfo("0/a.png")
    member.type, member.linkname = tarfile.SYMTYPE, "../../outside.png"
    return member.tobuf() + bytes(1024)


BAD = {
    "empty": ([b""], "BAD_DATA", "empty"),
    "binary": ([bytes(range(1, 200))], "UNKNOWN_FORMAT", "IDX"),
    "table": ([b"a,b\n1,2\n"], "BAD_DATA", "table"),
    "no-rows": ([npy(X[:0])], "BAD_DATA", "no rows"),
    "no-labels": ([idx(X)], "LABELS_MISSING", "--labels"),
    "too-few-labels": ([idx(X), idx(Y[:5])], "LABELS_MISMATCH", "6 images, but labels has 5"),
    "too-few-labels-inside": ([npz(x=X, y=Y[:5])], "LABELS_MISMATCH", "5 labels"),
    "swapped": ([idx(Y), idx(X)], "BAD_DATA", "holds labels"),
    "images-as-labels": ([idx(X), idx(X)], "LABELS_MISMATCH", "not labels"),
    "labels-twice": ([zipped(FILES), idx(Y)], "LABELS_MISMATCH", "of its own"),
    "fractional-labels": ([npy(X), npy(Y / 2)], "BAD_LABELS", "Row 3"),
    "pickle": ([npy(np.array([{}, {}]))], "BAD_DATA", "pickled"),
    "flat": ([npz(x=np.ones((6, 64)), y=Y)], "WRONG_SHAPE", "image_shape=8x8"),
    "unclear-arrays": ([npz(a=X, b=X, c=Y)], "BAD_DATA", "'a', 'b'"),
    "cut-idx": ([idx(X)[:-1]], "BAD_DATA", "shorter"),
    "cut-gzip": ([gzip.compress(idx(X))[:-9]], "BAD_DATA", "cut short"),
    "cut-tar-between-files": ([tarred(FILES)[: 5 * 1024]], "BAD_DATA", "cut short"),
    "huge-header": ([struct.pack(">4B3I", 0, 0, 8, 3, 2**31, 28, 28)], "DATA_TOO_LARGE", "MAX_DATA_BYTES"),
    "zip-bomb": ([zipped({"0/a.png": bytes(LIMIT + 1)})], "DATA_TOO_LARGE", "MAX_DATA_BYTES"),
    "dot-dot": ([zipped({**FILES, "0/../../a.png": b""})], "UNSAFE_PATH", "'0/../../a.png'"),
    "absolute": ([tarred({**FILES, "/0/a.png": b""})], "UNSAFE_PATH", "escapes"),
    "link": ([link_archive()], "UNSAFE_PATH", "link"),
    "corrupt-image": ([zipped({**FILES, "1/bad.png": b"junk"})], "BAD_IMAGE", "1/bad.png"),
    "cut-png": ([zipped({**FILES, "1/bad.png": picture(X[0])[:60]})], "BAD_IMAGE", "1/bad.png"),
    "loose-image": ([zipped({**FILES, "cover.png": picture(X[0])})], "BAD_DATA", "cover.png"),
    "no-images": ([zipped({"notes.md": b""})], "BAD_DATA", "no images"),
    "unclear-parts": ([zipped({**class_folders(X, Y, "a/"), **class_folders(X, Y, "b/")})], "BAD_SPLIT", "'a', 'b'"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_data_is_refused_with_its_cause(case):
    files, reason, words = BAD[case]
    with refused(reason, words):
        read(*files)


@given(
    arrays.arrays(st.sampled_from(["u1", "i1", "i2", "i4", "f4", "f8"]), arrays.array_shapes(min_dims=1, max_dims=4)),
    st.sampled_from([idx, npy, lambda array: npy(np.asfortranarray(array))]),
    st.integers(1, 8),
)
def test_any_array_reads_back(array, write, rows):
    stored = StoredArray.at("a", lambda: BytesIO(write(array)))
    stored.check_length()
    np.testing.assert_array_equal(stored.read(), array)
    np.testing.assert_array_equal(stored.read(rows), array[:rows])


@pytest.mark.parametrize("form", SAME)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=4), st.booleans())
def test_damage_is_read_or_refused_but_never_crashes(form, where, junk, cut):
    data, *labels = SAME[form]
    at = int(where * len(data))
    with suppress(NetkilnError):
        images, found = read(data[:at] + junk + (b"" if cut else data[at + len(junk) :]), *labels)
        assert len(images) == len(found)
