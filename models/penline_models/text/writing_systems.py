"""Character classes for scripts with and without spaces between words."""

UNSPACED_RANGES = (
    "\u0e00-\u0eff"  # Thai and Lao
    "\u1000-\u109f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u2e80-\u9fff\uf900-\ufaff"  # Chinese and Japanese
)
"""The body of a regular expression's character class."""

UNSPACED_CHARACTER = f"[{UNSPACED_RANGES}]"
SPACED_WORD_CHARACTER = rf"[^\W{UNSPACED_RANGES}]"
"""A word character of a script that separates its words with spaces."""
