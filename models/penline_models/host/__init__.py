"""The model host, a daemon that keeps models loaded for all editors, and its client."""
