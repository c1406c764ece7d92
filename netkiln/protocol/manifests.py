"""What a version's manifest tells a client about the input to send."""

from enum import StrEnum

from netkiln.v1.models_pb2 import Manifest


class InputForm(StrEnum):
    """The values of `Manifest.input_form`."""

    TENSORS = "tensors"
    IMAGES = "images"
    """Image files, or arrays of pixels."""
    ROWS = "rows"
    """Rows of a table, each of which is answered by itself."""
    WHOLE_TABLE = "whole_table"
    """A table whose rows belong together, so that it cannot be cut into several requests."""
    TEXTS = "texts"
    PROMPT = "prompt"
    """One text to continue."""
    MEDIA = "media"
    """Files of the manifest's medium."""


def takes_texts(manifest: Manifest) -> bool:
    return manifest.input_form in (InputForm.TEXTS, InputForm.PROMPT)


def takes_whole_table(manifest: Manifest) -> bool:
    return manifest.input_form == InputForm.WHOLE_TABLE


def reads_documents(manifest: Manifest) -> bool:
    """Whether a file that it is given is a text or a table, and not an image, a sound, a video or an array."""
    return takes_texts(manifest) or manifest.input_form in (InputForm.ROWS, InputForm.WHOLE_TABLE)
