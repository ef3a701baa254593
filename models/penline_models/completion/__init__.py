"""Inline completion and continuation of the text at a cursor."""
