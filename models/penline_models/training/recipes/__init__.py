"""Training recipes, one per pack kind."""
