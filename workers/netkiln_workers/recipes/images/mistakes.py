"""Keeps pictures of the validation images that a classifier got most wrong."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from operator import itemgetter

import torch
from torch import Tensor

from netkiln.protocol.version_files import MISTAKES_FILE
from netkiln.v1.models_pb2 import Manifest, ModelDetails
from netkiln_core.formats.media.thumbnails import thumbnail
from netkiln_workers.tasks import Task
from netkiln_workers.training.step import Member

MAX_MISTAKES = 24


@torch.no_grad()
def mistakes_file(validated: Sequence[Member], task: Task, manifest: Manifest) -> dict[str, bytes]:
    if not (manifest.HasField("image") and manifest.classes):
        return {}
    details, classes, format = ModelDetails(), manifest.classes, manifest.image
    for _, image, label, chances in nsmallest(MAX_MISTAKES, _wrong_rows(validated, task), itemgetter(0)):
        details.mistakes.add(
            png=thumbnail(image.float().cpu().numpy(), format.black, format.white),
            label=classes[label],
            predicted=classes[int(chances.argmax())],
            probability=float(chances.max()),
        )
    return {MISTAKES_FILE: details.SerializeToString()}


def _wrong_rows(validated: Sequence[Member], task: Task) -> Iterator[tuple[float, Tensor, int, Tensor]]:
    """The probability of the true label, the image, that label, and every label's probability."""
    for member in filter(lambda one: one.batches.validation_size, validated):
        for images, labels in member.batches.validation():
            chances, truths = task.head(member.module.eval()(images)).cpu(), labels.cpu()
            for row in (chances.argmax(dim=1) != truths).nonzero().flatten().tolist():
                yield float(chances[row, truths[row]]), images[row].clone(), int(truths[row]), chances[row]
