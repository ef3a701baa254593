"""English stop words."""


def parse_word_list(words: str) -> frozenset[str]:
    return frozenset(words.split())


GRAMMAR_WORDS = parse_word_list(
    """a also am an and are as at be been being but by did do does for from had has have he her
    here him his i i'm i've in into is it it's its me my of on our she that that's the their them
    there there's these they they're this those to us was we we're we've were which who with you
    you're you've your"""
)
"""The stop words that state no fact, so a draft may add them to its points."""

STOP_WORDS = GRAMMAR_WORDS | parse_word_list(
    """about after again all always another any because before below between both can could doing
    done down each even ever every having how however if just like many may more most much must
    never no not one only or other out over same should since so some still such than then through
    too under until up upon very well what when where whether while why will within without would"""
)
"""Words that are too frequent to identify the subject of a text."""
