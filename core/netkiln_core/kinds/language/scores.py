"""How well a language model predicts a text."""

import math


def per_character(nats: float, characters: int) -> dict[str, float]:
    """Per character and not per token, so that models with different vocabularies can be compared."""
    return {"nats_per_char": nats / characters, "bits_per_char": nats / characters / math.log(2)}
