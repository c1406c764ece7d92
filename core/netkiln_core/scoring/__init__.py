"""Measures how good answers are, and says which of two models is better."""
