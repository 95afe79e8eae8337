"""What ``classify`` does around the model: checking, scoring, refusing and sorting."""
