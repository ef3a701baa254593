"""Model loading, and token tree execution over a KV cache."""
