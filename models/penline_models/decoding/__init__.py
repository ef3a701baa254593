"""The decoding loop, with its strategies, logits processors and stopping criteria."""
