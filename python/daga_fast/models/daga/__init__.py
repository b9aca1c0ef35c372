"""DAGA: its network, batches, losses and training phases."""
