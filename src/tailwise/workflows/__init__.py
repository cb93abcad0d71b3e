"""One file for each command. What several of them share is in `steps`."""
