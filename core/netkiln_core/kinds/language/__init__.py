"""Language models, which continue a text."""
