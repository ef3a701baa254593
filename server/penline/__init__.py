"""The language server and the command line. This package never imports a tensor library."""
