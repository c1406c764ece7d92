"""ONNX models that were trained elsewhere, and map tensors to tensors."""
