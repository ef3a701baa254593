"""Cleans a model's rewrite, and validates it against the source passage."""

import operator
import re

from rapidfuzz import fuzz

from penline.rewriting.actions import RewriteAction
from penline.rewriting.language_detection import WORD_PATTERN, is_english
from penline_models.text.sentences import ends_with_sentence
from penline_models.text.stop_words import STOP_WORDS

_PREAMBLE = re.compile(
    r"(?:(?:sure|certainly|of course|okay)\b[,.!]?\s*)?"
    r"(?:(?:here(?:['’]s| is| are)\b[^:\n]{0,80}|(?:the )?(?:\w+ )?(?:text|sentence|version|answer)"
    r"(?: is)?|corrected|rewritten|after):\s*)?",
    re.IGNORECASE,
)
_CODE_FENCE_WRAPPER = re.compile(r"```\w*\s(?P<content>.*?)\s*```.*", re.DOTALL)
_QUOTE_WRAPPER = re.compile(r"[\"“'‘](?P<content>.*)[\"”'’]")
_REFUSAL = re.compile(
    r"\b(?:as an AI|language model|I(?:'m| am) sorry,|I can(?:not|'t) (?:help|assist))"
)
_NEGATION = re.compile(
    r"\b(?:not?|never|none|nothing|nobody|neither|nor|cannot|without|unable|lacks?)\b"
    r"|n['’]?t\b(?<![aeiou]nt)",
    re.IGNORECASE,
)
_PROPER_NOUN = re.compile(r"(?<=[\w,;] )(?!I\b)[A-Z][^\W\d_]+")
_MAX_PREAMBLE_CHARACTERS = 100
_LENGTH_TOLERANCE_WORDS = 3
_PROPER_NOUNS_PER_OMISSION = 3
_MIN_FUZZY_MATCH_RATIO = 70
_REPETITION_NGRAM_SIZE = 4


def clean_model_output(source: str, output: str, is_fragment: bool) -> str:
    """Strip any preamble, wrapper and commentary from `output`, and match `source`'s ending."""
    output = _extract_rewrite(source, output)
    if source.endswith(":"):  # The colon introduces a list or a block.
        output = output.rstrip(".:") + _get_trailing_characters(source, ":")
    if is_fragment and output:
        output = _match_fragment_style(source, output)
    return output


def find_violation(action: RewriteAction, source: str, output: str) -> str | None:
    """Return why `output` is invalid, as a clause that follows "The model's rewrite", or `None`."""
    source_words = WORD_PATTERN.findall(source.lower())
    output_words = WORD_PATTERN.findall(output.lower())
    has_decoding_error = output.count("\ufffd") > source.count("\ufffd")
    if not output_words or has_decoding_error:
        return "was empty or garbled"
    if _REFUSAL.search(output) and not _REFUSAL.search(source):
        return "was a reply, not a rewrite"
    if not _has_valid_length(action, len(source_words), len(output_words)):
        return "had the wrong length"
    if _count_repeated_ngrams(output_words) > _count_repeated_ngrams(source_words):
        return "repeated itself"
    if not action.preserves_meaning:
        return None
    if is_english(source) != is_english(output):
        return "was in another language"
    if bool(_NEGATION.search(source)) != bool(_NEGATION.search(output)):
        return "added or lost a negation"
    if output.count("(") - output.count(")") != source.count("(") - source.count(")"):
        return "lost a bracket"
    if source.endswith("?") and "?" not in output:
        return "answered the question"
    if violation := _find_proper_noun_violation(action, source, output):
        return violation
    if action.allows_omissions:
        retained_fraction = _compute_matched_fraction(output_words, source_words)
    else:
        retained_fraction = _compute_matched_fraction(source_words, output_words)
    if retained_fraction < action.min_retained_fraction:
        return "diverged too far from the text"
    return None


def _extract_rewrite(source: str, output: str) -> str:
    """Return the first line of `output` after any preamble, code fence or quotation mark."""
    output = output.strip()
    preamble = _PREAMBLE.match(output)
    if preamble and ":" in preamble[0] and ":" not in source[:_MAX_PREAMBLE_CHARACTERS]:
        output = output[preamble.end() :]
    for wrapper in (_CODE_FENCE_WRAPPER, _QUOTE_WRAPPER):
        match = wrapper.fullmatch(output)
        if match and not wrapper.fullmatch(source):
            output = match["content"]
    return output.partition("\n")[0].strip()


def _match_fragment_style(source: str, output: str) -> str:
    """Remove the final punctuation and initial capital of `output` if `source` has none."""
    if not ends_with_sentence(source):
        output = output.rstrip(".,;") + _get_trailing_characters(source, ",;")
    first_word = output.split()[0] if output else ""
    is_newly_capitalized = first_word.istitle() and first_word != "I" and first_word not in source
    if source[:1].islower() and is_newly_capitalized:
        return output[0].lower() + output[1:]
    return output


def _get_trailing_characters(text: str, characters: str) -> str:
    """Return the longest suffix of `text` that consists of `characters`."""
    return text[len(text.rstrip(characters)) :]


def _has_valid_length(
    action: RewriteAction, source_word_count: int, output_word_count: int
) -> bool:
    min_ratio, max_ratio = action.length_ratio_range
    # An action that must shorten or lengthen the text has no tolerance.
    tolerance = _LENGTH_TOLERANCE_WORDS if min_ratio < 1 < max_ratio else 0
    min_word_count = min_ratio * source_word_count - tolerance
    max_word_count = max_ratio * source_word_count + tolerance
    return min_word_count <= output_word_count <= max_word_count


def _find_proper_noun_violation(action: RewriteAction, source: str, output: str) -> str | None:
    # A correction may change the spelling of a proper noun.
    contains_word = _contains_similar_word if action.is_correction else operator.contains
    source_tokens = re.findall(r"\w+", source.lower())
    output_tokens = re.findall(r"\w+", output.lower())
    source_nouns = [noun.lower() for noun in _PROPER_NOUN.findall(source)]
    output_nouns = [noun.lower() for noun in _PROPER_NOUN.findall(output)]
    if not all(contains_word(source_tokens, noun) for noun in output_nouns):
        return "added a name"
    missing_nouns = [noun for noun in source_nouns if not contains_word(output_tokens, noun)]
    max_missing_count = 0
    if action.allows_omissions:
        max_missing_count = len(source_nouns) // _PROPER_NOUNS_PER_OMISSION
    return "lost a name" if len(missing_nouns) > max_missing_count else None


def _compute_matched_fraction(words: list[str], reference_words: list[str]) -> float:
    """Return the fraction of the content words in `words` that match one of `reference_words`."""
    content_words = [word for word in words if word not in STOP_WORDS]
    matched_words = [
        word for word in content_words if _contains_similar_word(reference_words, word)
    ]
    # Add-one smoothing lets a short passage change its only content word.
    return (len(matched_words) + 1) / (len(content_words) + 1)


def _contains_similar_word(words: list[str], word: str) -> bool:
    return word in words or any(
        fuzz.ratio(word, candidate) >= _MIN_FUZZY_MATCH_RATIO for candidate in words
    )


def _count_repeated_ngrams(words: list[str]) -> int:
    ngrams = [
        tuple(words[start : start + _REPETITION_NGRAM_SIZE])
        for start in range(len(words) - _REPETITION_NGRAM_SIZE + 1)
    ]
    return len(ngrams) - len(set(ngrams))
