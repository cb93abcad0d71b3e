"""Studies: grids of runs, and the tables and plots of both papers. Import `study` from `tailwise`."""
