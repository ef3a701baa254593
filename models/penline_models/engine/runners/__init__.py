"""Model runners, each of which executes a forward batch on one family of architectures."""
