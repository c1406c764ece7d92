"""Defaults follow the data smoothly: a tenth more of it never gives a very different job."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import ImageFormat, Manifest
from netkiln_core.formats.labels import Labels
from netkiln_workers.recipes.images import defaults as images
from netkiln_workers.recipes.images.image_sets import ImageSet, measured
from netkiln_workers.recipes.language import recipe as language
from netkiln_workers.recipes.sequences import recipe as sequences
from netkiln_workers.training.devices import Device

CPU = Device(torch.device("cpu"), bf16=False)


def by_tenths(start, end):
    return np.geomspace(start, end, round(np.log(end / start) / np.log(1.1)))


def assert_smooth(values, first, last):
    assert (values[0], values[-1]) == (first, last)
    assert max(abs(after - before) for before, after in pairwise(values)) <= abs(last - first) / 4


def image_spec(rows, neighbour_error):
    pixels = np.broadcast_to(np.uint8(0), (int(rows), 3, 32, 32))
    return images.resolved(
        TrainingSpec(), ImageSet(pixels, Labels(["a", "b"], None), ImageFormat(), neighbour_error), CPU
    )


@pytest.mark.parametrize(
    "cases", [[(rows, 0.6) for rows in by_tenths(500, 1e5)], [(1e5, error) for error in by_tenths(0.02, 0.9)]]
)
def test_images_get_harder_by_degrees(cases):
    specs = [image_spec(*case) for case in cases]
    assert_smooth([spec.weight_decay for spec in specs], 0.05, 0.15)
    assert_smooth([spec.augmentation.rotate_degrees for spec in specs], 10, 0)


def test_the_nearest_neighbours_error_is_measured_on_few_images_too():
    rng, codes = np.random.default_rng(0), np.arange(200) % 2
    noise = rng.uniform(0, 100, (200, 1, 8, 8)).astype(np.float32)
    by_brightness = noise + 150 * codes[:, None, None, None].astype(np.float32)
    assert measured(by_brightness, Labels(["a", "b"], codes), 0, 255).neighbour_error == 0
    assert measured(noise, Labels(["a", "b"], codes), 0, 255).neighbour_error == pytest.approx(0.5, abs=0.2)


def test_a_language_model_grows_with_its_text():
    specs = [language._resolved(TrainingSpec(), int(length), 60, CPU)[0] for length in by_tenths(1e4, 1e7)]
    assert_smooth([spec.network.hidden for spec in specs], 192, 320)


def test_a_translator_grows_with_its_vocabulary():
    lengths = np.full((100, 2), 8)
    networks = [
        sequences._resolved(TrainingSpec(), Manifest(), [], lengths, int(outputs), CPU)[1]
        for outputs in by_tenths(100, 16_000)
    ]
    assert_smooth([network.hidden for network in networks], 128, 256)
