"""Styles, control codes, voices and term rules, as branches and logits processors."""
