"""Finds the heading or outline to draft from, and converts a draft to an edit."""
