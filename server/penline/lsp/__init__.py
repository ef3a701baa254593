"""The protocol layer. No other package imports pygls or handles position encodings."""
