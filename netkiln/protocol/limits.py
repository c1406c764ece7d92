"""Fixed limits. Those that an operator can change are in settings.py."""

MAX_MESSAGE_BYTES = 64 << 20
MAX_IMAGE_PIXELS = 80_000_000
MAX_CLASSES = 10_000
# An ONNX file holds 2 GiB at most, and a weight takes four bytes.
MAX_PARAMETERS = 500_000_000
CHUNK_BYTES = 1 << 20
MAX_GRAPH_BYTES = (2 << 30) - 1
# A graph, its weights once more, and its other files.
MAX_BUNDLE_BYTES = 5 << 30
MAX_TEXT_ELEMENTS = 1_000_000
# Text and tables are read whole, and by the service too.
MAX_DOCUMENT_BYTES = 1 << 30
