"""The storage format of codes and voices, and the built-in packs."""
