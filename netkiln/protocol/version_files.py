"""The names of the files that a model version may have."""

MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"
# Present where the graph as the user gave it cannot be run as it is.
SERVED_FILE = "served.onnx"
DECODER_FILE = "decoder.onnx"
WEIGHTS_FILE = "weights.safetensors"
# A serialised ModelDetails that holds only the mistakes.
MISTAKES_FILE = "mistakes.pb"

# A kind of model may add files of its own to these.
COMMON_FILES = frozenset({MANIFEST_FILE, GRAPH_FILE, SERVED_FILE, DECODER_FILE, WEIGHTS_FILE, MISTAKES_FILE})
# The whole version, which is packed when it is asked for.
BUNDLE_FILE = "model.kiln"
