"""Finds the recurrent nodes of an ONNX file, and judges each. It needs the onnx package."""
