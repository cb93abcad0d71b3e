"""Timings, and faster kernels for long CPU runs. Run each from the checkout as `python -m benchmarks.NAME`.

Timings need an otherwise idle machine.
"""
