"""Decodes images, videos and sounds."""
