"""Keeps pictures of the validation images that a classifier got most wrong."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import NamedTuple

import torch
from torch import Tensor

from netkiln.protocol.version_files import MISTAKES_FILE
from netkiln.v1.models_pb2 import Manifest, ModelDetails
from netkiln_core.formats.media.thumbnails import thumbnail
from netkiln_workers.tasks import Task
from netkiln_workers.training.step import Member

MAX_MISTAKES = 24


class _WrongRow(NamedTuple):
    probability_of_truth: float
    image: Tensor
    label: int
    probabilities: Tensor


@torch.no_grad()
def mistakes_file(validated: Sequence[Member], task: Task, manifest: Manifest) -> dict[str, bytes]:
    details = ModelDetails()
    classes, format = manifest.classes, manifest.image
    for row in nsmallest(MAX_MISTAKES, _wrong_rows(validated, task), key=lambda row: row.probability_of_truth):
        details.mistakes.add(
            png=thumbnail(row.image.float().cpu().numpy(), format.black, format.white),
            label=classes[row.label],
            predicted=classes[int(row.probabilities.argmax())],
            probability=float(row.probabilities.max()),
        )
    return {MISTAKES_FILE: details.SerializeToString()}


def _wrong_rows(validated: Sequence[Member], task: Task) -> Iterator[_WrongRow]:
    for member in validated:
        if not member.batches.validation_size:
            continue
        for images, labels in member.batches.validation():
            probabilities = task.head(member.module.eval()(images)).cpu()
            for row in (probabilities.argmax(dim=1) != labels.cpu()).nonzero().flatten().tolist():
                label = int(labels[row])
                yield _WrongRow(float(probabilities[row, label]), images[row].clone(), label, probabilities[row])
