"""Masks and labelling tools' files: pairing them with images, and what their values mean."""
