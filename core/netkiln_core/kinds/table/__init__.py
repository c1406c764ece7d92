"""Models that predict a label or numbers from a table's mixed columns."""
