"""Prompts that condition a model on a style, and term rules that stop it from copying them."""

import functools
import itertools
import re
from collections.abc import Sequence

from penline_models.api import ControlCode, SteeringParams
from penline_models.packs.manifest import Manifest
from penline_models.text.sentences import iter_sentence_ends
from penline_models.text.stop_words import STOP_WORDS
from penline_models.text.term_rules import TermRules, get_house_rules, split_atoms
lazy from penline_models.privacy.fields import redact_fields

NEUTRAL_STYLE = SteeringParams(description="neutral and ordinary")

# A base model ignores instructions, and continues a bare description as a grammar exercise.
_FEW_SHOT_EXAMPLES = """\
Style: furious and sarcastic
Text:
Oh, brilliant, the bus is late again. What a triumph of planning. I have had it with these clowns.

Style: dreamy and poetic
Text:
The evening settled over the fields like a slow blue tide, and the first stars trembled awake.

"""
_MAX_TOPIC_WORDS = 12
_MIN_CONTENT_WORD_LENGTH = 4
_MIN_STEM_LENGTH = 5
_BANNED_NGRAM_WORDS = 3
_CONTEXT_CHARACTERS = 90
_CONTEXT_STRIDE_CHARACTERS = 60


def describe_style(steering: SteeringParams) -> str:
    topic = f"about {', '.join(steering.topic[:_MAX_TOPIC_WORDS])}" if steering.topic else ""
    return ", and ".join(filter(None, [steering.description.strip().rstrip("."), topic]))


def get_code_style(code: ControlCode, manifest: Manifest) -> SteeringParams:
    if not code.is_topic and (trained_code := manifest.find_code(code.name)):
        # An imported pack, or one from an earlier release, has not passed the privacy gate.
        trained_code = redact_fields(trained_code)
        return SteeringParams(
            description=trained_code.description, examples=tuple(trained_code.examples)
        )
    return SteeringParams(topic=tuple(code.name.split()))


def build_base_prompt(steering: SteeringParams) -> str:
    """Return the few-shot prefix that conditions a base model on the style of `steering`."""
    header = f"Style: {describe_style(steering)}\nText:\n"
    examples = "".join(f"{header}{text}\n\n" for text in steering.examples)
    return _FEW_SHOT_EXAMPLES + examples + header


def build_chat_instruction(steering: SteeringParams) -> str:
    """Return the user turn that conditions a chat model on the style of `steering`."""
    examples = "".join(f"\n\nAn example of the style:\n{text}" for text in steering.examples)
    return f"Write a passage in this style: {describe_style(steering)}.{examples}"


def get_guidance_context(text: str) -> str:
    """Return the end of `text` on one line, as the context of the guidance branches.

    The start offset advances in strides, so that most keystrokes reuse the cached prefix.
    """
    stride_count = max(len(text) - _CONTEXT_CHARACTERS, 0) // _CONTEXT_STRIDE_CHARACTERS
    start = stride_count * _CONTEXT_STRIDE_CHARACTERS
    if start:
        start = _find_context_start(text, start)
    return re.sub(r"\s+", " ", text[start:]).lstrip()


def _find_context_start(text: str, start: int) -> int:
    """Return the first sentence or line boundary after `start`, or else a word boundary."""
    content_end = len(text.rstrip())
    sentence_end = next(iter_sentence_ends(text, start), content_end)
    line_end = text.find("\n", start, sentence_end)
    boundary = sentence_end if line_end < 0 else line_end
    if boundary < content_end:
        return boundary
    space = re.compile(r"\s").search(text, start)
    return space.end() if space else start


def extract_content_words(text: str) -> set[str]:
    return {
        word
        for word in split_atoms(text)
        if len(word) >= _MIN_CONTENT_WORD_LENGTH and word not in STOP_WORDS
    }


def build_term_rules(
    steering: SteeringParams,
    styles: Sequence[SteeringParams],
    manifest: Manifest | None,
    document: str,
    is_invoked: bool,
) -> TermRules:
    """Return the house rules, with bans on the wording of `styles` and the pack's avoided words.

    A term that `document` already contains is not banned. During typing, codes are too weak to
    introduce an avoided word, so only an invoked request bans those.
    """
    avoided_words = manifest.avoided if manifest and is_invoked and steering.codes else []
    if not (styles or avoided_words):
        return get_house_rules(steering)
    lowercase_document = document.lower()
    terms = itertools.chain(avoided_words, *map(_extract_prompt_terms, styles))
    banned_terms = frozenset(term for term in terms if term not in lowercase_document)
    return _extend_house_rules(steering, banned_terms)


@functools.lru_cache(8)
def _extend_house_rules(steering: SteeringParams, banned_terms: frozenset[str]) -> TermRules:
    """Add `banned_terms` to the house rules. A long single word is banned as a stem."""
    stems = {term for term in banned_terms if len(term) >= _MIN_STEM_LENGTH and " " not in term}
    return get_house_rules(steering).with_bans(banned_terms - stems, stems)


@functools.lru_cache(8)
def _extract_prompt_terms(style: SteeringParams) -> frozenset[str]:
    """Return the content words and n-grams of the prompt for `style`, except its topic words."""
    # If only the exact word is banned, a model generates its inflections, so ban the stem.
    terms = {
        word.removesuffix("e") if len(word) > _MIN_STEM_LENGTH else word
        for word in extract_content_words(style.description)
    }
    for text in (style.description, *style.examples):
        words = text.lower().split()
        for start in range(len(words) - _BANNED_NGRAM_WORDS + 1):
            ngram = " ".join(words[start : start + _BANNED_NGRAM_WORDS]).rstrip(".,;:!?")
            if extract_content_words(ngram):
                terms.add(ngram)
    return frozenset(terms.difference(word.lower() for word in style.topic))
