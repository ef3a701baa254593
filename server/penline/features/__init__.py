"""One module for each user request, independent of LSP and the command line."""
