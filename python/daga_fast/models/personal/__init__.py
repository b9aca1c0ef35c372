"""Models of each person, for data that has no group events."""
