"""For each kind of data: how it becomes a network, a task and batches, and how a version is scored on it."""
