"""Builds the context that the model receives."""
