"""Backbones: ResNet-32, and those that timm and transformers publish."""
