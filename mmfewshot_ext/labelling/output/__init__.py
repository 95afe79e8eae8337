"""The journal of a run's results, for both tasks."""
