"""Reads and runs ONNX files."""
