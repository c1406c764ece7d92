"""Models that predict a label or numbers from one column of text."""
