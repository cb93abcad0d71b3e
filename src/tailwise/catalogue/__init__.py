"""A model's memory of images and of decisions. Nothing here needs PyTorch."""
