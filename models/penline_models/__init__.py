"""Penline's model package: inference and training, with no dependency on an editor or the LSP."""

__version__ = "0.1.0"
