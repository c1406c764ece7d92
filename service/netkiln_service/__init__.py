"""The service: the API, and predictions on onnxruntime."""
