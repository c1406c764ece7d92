"""Fixed limits. Those that an operator can change are in netkiln_core.system.settings."""

MAX_MESSAGE_BYTES = 64 << 20
MAX_IMAGE_PIXELS = 80_000_000
MAX_CLASSES = 10_000
# An ONNX file holds 2 GiB at most, and a weight takes four bytes.
MAX_PARAMETERS = 500_000_000
CHUNK_BYTES = 1 << 20
MAX_GRAPH_BYTES = (2 << 30) - 1
# A .kiln bundle holds the ONNX graph, a second copy of its weights as safetensors, and some smaller files.
MAX_BUNDLE_BYTES = 5 << 30
MAX_TEXT_ELEMENTS = 1_000_000
# Training loads a text or table file into memory whole. A table's other limits are in formats/tables/limits.py.
MAX_DOCUMENT_BYTES = 1 << 30
