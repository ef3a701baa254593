"""English word classes and inflections, which define the words that a draft may use.

The first lookup imports lemminflect and NumPy and loads the lexicon, so code that runs in the
language server or on a keystroke must not call `get_lemma` or `get_inflections`.
"""

import functools
import re

lazy import lemminflect

from penline_models.text.stop_words import GRAMMAR_WORDS, STOP_WORDS, parse_word_list

WORD_PATTERN = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")

ARTICLES = frozenset(["a", "an", "the"])
AUXILIARIES = parse_word_list("is are am was were has have be")
RELATION_WORDS = parse_word_list(
    """was were by from to with for as into i me my we us our you your he him his she her it its
    they them their"""
)
"""The grammar words whose removal would change the meaning of an outline item."""

FIRST_PERSON_WORDS = parse_word_list("i i'm i've i'll me my")

FILLER_WORDS = parse_word_list(
    """addition additionally available bring brings called can currently finally find found
    include includes located make makes meanwhile named now offer offering offers place please
    provide provides scheduled serves serving situated take takes took use will i'll we'll
    you'll"""
)
"""Words that a sentence may need, and that add almost no information."""

TONE_WORDS = parse_word_list(
    """actually anyway basically delighted excited furthermore glad happy hereby hey however
    just kindly luckily moreover oh okay pleased proud really sadly say
    announce so sorry thankfully unfortunately well"""
)
"""Words that a draft may add only when a style is set."""

NON_MODAL_NEGATIONS = parse_word_list(
    "no not don't doesn't didn't isn't aren't wasn't weren't hasn't haven't"
)
NEGATIONS = NON_MODAL_NEGATIONS | {"cannot", "can't", "won't"}

_INFLECTED_PARTS_OF_SPEECH = ("VERB", "NOUN")
"""Adjectives and adverbs are not inflected, because `faster` states more than `fast`."""
_UNINFLECTED_WORDS = STOP_WORDS | {"might", "ought", "shall"}
"""Stop words and modal verbs. `could` is a form of `can`, but has a different meaning."""
_PAST_TENSE_TAGS = ("VBD", "VBN")
_CACHE_SIZE = 4096


def get_lemma(word: str) -> str:
    """Return the lower-case lemma of `word`. A verb lemma takes precedence over a noun lemma."""
    word = _normalize_word(word)
    return next(iter(_find_lemmas(word).values()), word)


@functools.lru_cache(_CACHE_SIZE)
def get_inflections(word: str) -> frozenset[str]:
    """Return the lower-case noun and verb forms that a draft may substitute for `word`.

    A present-tense form has no past forms, so that a draft cannot report a plan as completed.
    For a word outside the lexicon, the forms are predicted and can include non-words.
    """
    if word.lower() in GRAMMAR_WORDS:
        return frozenset()
    word = _normalize_word(word)
    is_present_tense = word.endswith(("s", "ing")) and word != get_lemma(word)
    inflections = {word}
    for part_of_speech, lemma in _find_lemmas(word).items():
        for tag, forms in _get_forms_by_tag(lemma, part_of_speech).items():
            if not (is_present_tense and tag in _PAST_TENSE_TAGS):
                inflections.update(forms)
    return frozenset(inflections)


def _normalize_word(word: str) -> str:
    """Return `word` in lower case without a possessive, or `will` for its contractions."""
    word = word.lower().removesuffix("'s")
    return "will" if word.endswith("'ll") else word


@functools.lru_cache(_CACHE_SIZE)
def _find_lemmas(word: str) -> dict[str, str]:
    """Return the primary lemma of `word` for each part of speech in which it is inflected.

    A secondary lemma is a different word: `found` is a form of `find`, and must not become
    `founded`.
    """
    if word in _UNINFLECTED_WORDS or not (word.isascii() and word.isalpha()):
        return {}
    lemmas = lemminflect.getAllLemmas(word)
    if not lemmas:
        return _predict_lemmas(word)
    return {
        part_of_speech: lemmas[part_of_speech][0]
        for part_of_speech in _INFLECTED_PARTS_OF_SPEECH
        if part_of_speech in lemmas
    }


def _predict_lemmas(word: str) -> dict[str, str]:
    """Predict the lemmas of a `word` outside the lexicon, and keep those that inflect to it."""
    lemmas = {}
    for part_of_speech in _INFLECTED_PARTS_OF_SPEECH:
        for lemma in lemminflect.getAllLemmasOOV(word, part_of_speech).get(part_of_speech, ()):
            # The prediction is a suffix rule, which can turn `word` into an unrelated word.
            is_unknown_lemma = bool(lemma) and not lemminflect.getAllLemmas(lemma)
            if is_unknown_lemma and _has_form(lemma, part_of_speech, word):
                lemmas[part_of_speech] = lemma
    # An inflected form is not also a base form, which would allow `refactoreds`.
    base_forms = {
        part_of_speech: lemma for part_of_speech, lemma in lemmas.items() if lemma != word
    }
    return base_forms or lemmas


def _has_form(lemma: str, part_of_speech: str, word: str) -> bool:
    return any(word in forms for forms in _get_forms_by_tag(lemma, part_of_speech).values())


def _get_forms_by_tag(lemma: str, part_of_speech: str) -> dict[str, tuple[str, ...]]:
    """Return the forms of `lemma` by Penn Treebank tag, from the lexicon or else by prediction."""
    forms_by_tag: dict[str, tuple[str, ...]] = lemminflect.getAllInflections(lemma, part_of_speech)
    return forms_by_tag or lemminflect.getAllInflectionsOOV(lemma, part_of_speech)
