"""Model folders and output files, written so that a crash loses nothing."""
