"""Generates paragraphs from an outline (DYPLOC) or from a heading (Context-Tuning)."""
