"""Passage rewriting, with speculative decoding from the source text."""
