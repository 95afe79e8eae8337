"""Pictures of episodes, predictions and attention, as BGR arrays."""
