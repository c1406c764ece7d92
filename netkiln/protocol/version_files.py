"""The names of the files that a model version may have."""

MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"
# Present where the graph as the user gave it cannot be run as it is.
SERVED_FILE = "served.onnx"
DECODER_FILE = "decoder.onnx"
WEIGHTS_FILE = "weights.safetensors"
# Each user's and item's vector with its bias, in the ratings' units; and which items each user has rated.
FACTORS_FILE = "factors.npz"
# The end of each series, which evaluation needs for the first rows of data that follows on.
RECENT_FILE = "recent.npz"
# A serialised ModelDetails that holds only the mistakes.
MISTAKES_FILE = "mistakes.pb"

# A bundle that holds any other file is refused.
STORED_FILES = frozenset(
    {MANIFEST_FILE, GRAPH_FILE, SERVED_FILE, DECODER_FILE, WEIGHTS_FILE, FACTORS_FILE, RECENT_FILE, MISTAKES_FILE}
)
# The whole version, which is packed when it is asked for.
BUNDLE_FILE = "model.kiln"
