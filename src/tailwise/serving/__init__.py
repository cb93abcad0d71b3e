"""Answering for images. Nothing here needs PyTorch, so an export is served with NumPy, Pillow and onnxruntime."""
