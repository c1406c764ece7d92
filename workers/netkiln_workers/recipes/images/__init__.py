"""The recipe for classifying images."""
