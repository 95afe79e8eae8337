"""Inferencers, checkpoint conversion and export."""
