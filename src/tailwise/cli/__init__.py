"""Argument parsing and printing. Heavy libraries are imported inside commands, so that --help is quick."""
