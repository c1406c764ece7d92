"""Models that forecast time series."""
