"""The training loop, one step, and a whole run with its checkpoints."""
