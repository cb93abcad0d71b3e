"""Networks as ONNX graphs, in float32 or in 8 bits."""
