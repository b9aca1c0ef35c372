"""Metrics on held-out events, and the reports made of them."""
