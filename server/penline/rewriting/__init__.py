"""Converts a selection to passages for the model, and its output to validated edits."""
