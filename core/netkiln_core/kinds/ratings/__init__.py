"""Models that predict how users rate items, and recommend the best."""
