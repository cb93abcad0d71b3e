"""What every layer may use: errors, atomic files, progress and ranks."""
