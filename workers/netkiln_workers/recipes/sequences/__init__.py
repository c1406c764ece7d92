"""The recipe for writing texts, and for classifying sounds, images and videos that a table names."""
