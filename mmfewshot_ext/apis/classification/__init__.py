"""The parts of ``classify`` around the model: checking, scoring, refusing and sorting."""
