"""The interface that every kind implements, and the parts that several kinds share."""
