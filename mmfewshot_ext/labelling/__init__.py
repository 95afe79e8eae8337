"""``segment`` and ``classify``. docs/architecture.md traces a run through these modules."""
