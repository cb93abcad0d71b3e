"""Fitting a head to embeddings. It takes arrays and classes, and knows nothing of files or models."""
