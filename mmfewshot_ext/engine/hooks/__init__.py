"""Hooks for the runner's checkpoints, checks and pictures."""
