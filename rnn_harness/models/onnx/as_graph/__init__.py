"""Presents an ONNX model as a graph of no format, whose operators can be evaluated in float64."""
