"""Runs ONNX graphs without torch: sessions, and for models that write, tokens, stepping and sampling."""
