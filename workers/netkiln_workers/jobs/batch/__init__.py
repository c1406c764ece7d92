"""Batch prediction: from blocks of rows to answers, and from answers to one file."""
