"""Mappings between American and British spellings.

An American word is not mapped if its British spelling depends on its sense: program, license,
meter, check, tire.
"""

import functools
import itertools
from collections.abc import Iterator

from penline_models.api import Spelling

# Each row has stems, the American ending, the British ending, and suffixes ("-" is no suffix).
_SPELLING_PATTERNS = (
    (
        "arm behavi cand clam col dishon discol endeav fav ferv flav harb hon lab misbehavi neighb"
        " od parl ranc rum sav savi splend tum unfav val vap watercol",
        "or",
        "our",
        "- s ed ing al ally ful fully less able ably ite ites itism hood hoods ly",
    ),
    ("hum rig vig", "or", "our", "- s ed less"),
    ("calib cent centimet epicent fib kilomet lit meag millilit millimet nanomet sab somb theat",
     "er", "re", "- s"),
    ("cent", "er", "r", "ed ing"),
    ("defe offe prete", "nse", "nce", "- s less"),
    (
        "agon apolog author capital categor central character civil colon critic custom decentral"
        " deserial digit emphas equal final formal general global harmon hospital hypothes ideal"
        " immun industrial initial internal international item jeopard legal local marginal"
        " material maxim memor minim mobil modern monet national neutral normal optim organ"
        " parallel parameter patron penal personal polar popular priorit privat public random"
        " rational real recogn regular reorgan revolution sanit scrutin serial social special"
        " stabil standard steril subsid summar symbol sympath synchron synthes token unauthor"
        " unrecogn urban util vandal vector virtual visual",
        "iz",
        "is",
        "e es ed ing er ers able ation ations ational",
    ),
    ("anal catal paral", "yz", "ys", "e es ed ing er ers"),
    (
        "cancel channel counsel dial duel equal fuel jewel label level marvel model quarrel rival"
        " signal total travel tunnel unravel",
        "",
        "l",
        "ed ing er ers or ors ous",
    ),
    ("enrol fulfil instil distil", "l", "", "- s ment ments"),
    ("catalo", "g", "gue", "- s"),
    ("catalo", "g", "gu", "ed ing"),
    ("gr", "ay", "ey", "- s ed ing ish"),
    ("m", "old", "ould", "- s ed ing y"),
    ("s", "keptic", "ceptic", "- s al ally ism"),
    ("man", "euver", "oeuvre", "- s"),
    ("man", "euver", "oeuvr", "ed ing able"),
    ("pl", "ow", "ough", "- s ed ing"),
    ("p", "ediatric", "aediatric", "- s ian ians"),
)  # fmt: skip
_AMERICAN_BRITISH_PAIRS = (
    "aging/ageing airplane/aeroplane airplanes/aeroplanes aluminum/aluminium anemia/anaemia"
    " anesthesia/anaesthesia anesthetic/anaesthetic cozy/cosy diarrhea/diarrhoea estrogen/oestrogen"
    " jewelry/jewellery leukemia/leukaemia mustache/moustache pajamas/pyjamas practiced/practised"
    " practicing/practising skillful/skilful willful/wilful woolen/woollen"
)
_BRITISH_TO_AMERICAN_ONLY_PAIRS = (
    "analogue/analog cheque/check cheques/checks dreamt/dreamed kerb/curb learnt/learned"
    " licence/license licences/licenses metre/meter metres/meters practise/practice"
    " programme/program programmes/programs spelt/spelled storey/story tyre/tire tyres/tires"
    " whilst/while"
)
_VALID_IN_BOTH_SPELLINGS = ("analyses", "catalyses", "paralyses")


@functools.cache
def get_spelling_replacements(spelling: Spelling) -> dict[str, str]:
    """Return a mapping from words in the other variant to their form in `spelling`."""
    if spelling == "british":
        return dict(_iter_spelling_pairs())
    if spelling == "american":
        replacements = {
            british_word: american_word
            for american_word, british_word in _iter_spelling_pairs()
            if british_word not in _VALID_IN_BOTH_SPELLINGS
        }
        return replacements | dict(_parse_word_pairs(_BRITISH_TO_AMERICAN_ONLY_PAIRS))
    return {}


def _iter_spelling_pairs() -> Iterator[tuple[str, str]]:
    """Yield `(american_word, british_word)` pairs."""
    for stems, american_ending, british_ending, suffixes in _SPELLING_PATTERNS:
        for stem, suffix in itertools.product(stems.split(), suffixes.split()):
            suffix = suffix.strip("-")
            yield stem + american_ending + suffix, stem + british_ending + suffix
    yield from _parse_word_pairs(_AMERICAN_BRITISH_PAIRS)


def _parse_word_pairs(word_pairs: str) -> Iterator[tuple[str, str]]:
    for word_pair in word_pairs.split():
        source_word, target_word = word_pair.split("/")
        yield source_word, target_word
