"""Scores, as plain dictionaries ready for JSON. They are fractions from 0 to 1, or None without images."""
