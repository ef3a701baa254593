"""One parser for each format. A prose module is named after its language id."""
