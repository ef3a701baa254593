"""Pack training: one training loop in a subprocess, with pluggable objectives and methods."""
