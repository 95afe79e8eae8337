"""Results in the formats of labelling tools."""
