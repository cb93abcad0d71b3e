"""The steps that the commands share. docs/architecture.md puts them in order."""
