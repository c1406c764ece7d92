"""Describes data sets outside the serving process, because the file decides how much memory and time that takes."""
