"""The recipe for language models."""
