"""A small network over exact counts."""
