"""From a prediction request to its answer: routing, loading, batching and encoding."""
