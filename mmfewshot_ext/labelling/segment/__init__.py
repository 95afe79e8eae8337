"""What ``segment`` does around the model: examples, scores, objects, exports and the report."""
