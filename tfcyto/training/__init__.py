"""One fit: its batches, steps, schedule and checkpoints."""
