"""Access to the user's files, with the exclusion rules."""
