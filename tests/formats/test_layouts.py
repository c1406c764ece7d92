"""The ordinary ways to lay out files and their labels."""

from io import BytesIO

import pytest

from netkiln.files.splits import TRAINING, choose_part
from netkiln_core.formats.description import describe
from tests.support.checks import refused
from tests.support.jobs import evaluate, train
from tests.support.samples import csv_text, digits, picture, zipped

IMAGES, LABELS = digits()[:2]


def described(folders):
    """Describes an archive with two images in each of `folders`, which are separated by spaces."""
    files = {f"{folder}/{n}.png": picture(IMAGES[n]) for folder in folders.split() for n in range(2)}
    return describe(BytesIO(zipped(files)), "d", 1 << 24)


def classes_in(dataset, split=""):
    return {count.label: count.rows for count in choose_part(dataset, split, TRAINING).classes}


@pytest.mark.parametrize(
    "folders",
    [
        "cat/felix cat/tom dog/rex dog/fido",
        "cat/day1 cat/day2 dog/day1 dog/day2",
        "cat cat/more dog/a dog/b/c",
        "set/train/cat/a set/train/cat/b set/train/dog/c set/train/dog/d set/test/cat/e set/test/dog/f",
        "train/cat/images train/cat/images/x train/dog/images train/dog/images/x test",
    ],
)
def test_a_class_may_have_subfolders(folders):
    assert classes_in(described(folders)) == {"cat": 4, "dog": 4}


def test_parts_may_lie_inside_the_classes_and_a_class_may_be_called_train():
    assert classes_in(described("cat/train cat/test dog/train dog/test"), "test") == {"cat": 2, "dog": 2}
    for folders in ("bus car train", "bus/a car/b train/c"):
        assert list(classes_in(described(folders))) == ["bus", "car", "train"]


def test_where_either_level_could_be_the_classes_both_are_offered():
    dataset = described("cat/indoors cat/outdoors dog/indoors dog/outdoors")
    with refused("BAD_SPLIT", "With '.', the classes are 'cat', 'dog'", "With 'cat', they are 'indoors', 'outdoors'"):
        classes_in(dataset)
    assert classes_in(dataset, ".") == {"cat": 4, "dog": 4}
    assert list(classes_in(dataset, "dog")) == ["indoors", "outdoors"]


def test_ids_name_files_without_their_extensions(store):
    """The labels 0 and 1 are names of files too, and both parts have the same ids."""
    files = {}
    for part, images in {"train": [0, 1] * 20, "test": [1, 0] * 5}.items():
        files |= {f"{part}_images/{id}.png": picture(IMAGES[image]) for id, image in enumerate(images)}
        files[f"{part}.csv"] = csv_text([{"digit": LABELS[image], "id": id} for id, image in enumerate(images)])
    job = train(store, zipped(files), spec={"epochs": 15})
    assert job.resolved_spec.target == ["digit"], job.error
    result = evaluate(store, "m", zipped(files)).result
    assert (result.rows, result.metrics["accuracy"]) == (10, 1)
