"""Turns a job's request into the kind of model and the specs to train."""
