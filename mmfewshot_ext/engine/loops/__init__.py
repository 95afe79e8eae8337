"""The loops of training, validation and testing."""
