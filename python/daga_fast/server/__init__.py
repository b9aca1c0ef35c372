"""Answers over HTTP from a model folder, takes events into it, and follows its changes."""
