"""Timings. Run each from the checkout as `python -m benchmarks.NAME`, on an otherwise idle machine."""
