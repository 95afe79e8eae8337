"""Checkpoint files, and putting their weights into a model."""
