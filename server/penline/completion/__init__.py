"""Post-processing of completions, and the suggestion state of a document."""
