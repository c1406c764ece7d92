"""Runs ONNX graphs without torch: sessions and, for autoregressive models, tokens, stepping and sampling."""
