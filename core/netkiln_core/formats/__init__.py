"""Turns the content of users' files into tables, images and sound. It knows no kind of model."""
