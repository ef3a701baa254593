"""The document buffer and language ids."""
