"""The recipe for forecasting."""
