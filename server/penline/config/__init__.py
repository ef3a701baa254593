"""The settings schema, and the resolution of settings from their sources."""
