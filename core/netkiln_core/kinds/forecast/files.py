"""The files that only a forecaster's version has."""

# The end of each series, which evaluation needs for the first rows of data that follows on.
RECENT_FILE = "recent.npz"
