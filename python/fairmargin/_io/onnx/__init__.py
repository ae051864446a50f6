"""Writes fitted models as ONNX graphs."""
