"""Ghost text from a server's log-probabilities, with the local back end's thresholds."""

import contextlib
import re
from collections.abc import AsyncGenerator

from penline_models.api import OutputChunk
from penline_models.remote.token_predictor import (
    MAX_STREAMED_TOKENS,
    RemoteTokenPredictor,
    is_prefix_match,
)
from penline_models.text.phrase_filter import PhraseFilter
from penline_models.text.thresholds import Thresholds, select_phrase_chain
from penline_models.text.word_boundaries import (
    WORD_CONTINUATION_PATTERN,
    ends_in_word,
    get_trailing_run,
)

_INVALID_INSERTION = re.compile(r"[\r\n\ufffd\u200b]|<\||</s>|<e[no]")
"""A line end, a partial character, an escape mark, or the name of a control token."""
_MIN_CANDIDATE_WEIGHT = 1e-9


async def suggest_text(
    predictor: RemoteTokenPredictor, text: str, thresholds: Thresholds, phrase_filter: PhraseFilter
) -> list[OutputChunk]:
    next_word = re.match(r" *(\w+)", phrase_filter.after)
    phrases: dict[str, float] = {}
    async with contextlib.aclosing(_iter_phrases(predictor, text, thresholds)) as candidates:
        async for phrase, probability in candidates:
            phrases[phrase] = probability
            if next_word:
                if re.search(rf"(?<!\w){re.escape(next_word[1])}\Z", phrase):
                    break
            else:
                phrase_chain = select_phrase_chain(phrases, thresholds)
                if phrase_chain and phrase not in phrase_chain:
                    break
        else:
            if next_word:  # no phrase reached `next_word`, so only complete the typed word
                phrases = {word: phrases[word] for word in phrases if re.fullmatch(r"\w+", word)}
    if phrase_filter.term_rules:
        phrases = phrase_filter.filter_phrases(phrases)
    phrase_chain = select_phrase_chain(phrases, thresholds)
    return [
        OutputChunk(text=phrase, probability=phrase_chain[phrase])
        for phrase in list(phrase_chain)[-1:]
    ]


async def rank_candidates(
    predictor: RemoteTokenPredictor, text: str, candidates: list[str]
) -> list[OutputChunk]:
    """Rank `candidates` by their first tokens, which takes one request."""
    typed_text = get_trailing_run(text)
    top_tokens = await predictor.predict_next_tokens(text.removesuffix(typed_text))

    def compute_weight(candidate: str) -> float:
        return _MIN_CANDIDATE_WEIGHT + sum(
            probability
            for token, probability in top_tokens.items()
            if len(token) > len(typed_text) and is_prefix_match(token, typed_text + candidate)
        )

    weights = {candidate: compute_weight(candidate) for candidate in candidates}
    total_weight = sum(weights.values())
    return [
        OutputChunk(
            text=candidate, probability=weights[candidate] / total_weight, alternative_index=rank
        )
        for rank, candidate in enumerate(sorted(weights, key=weights.__getitem__, reverse=True))
    ]


async def _iter_phrases(
    predictor: RemoteTokenPredictor, text: str, thresholds: Thresholds
) -> AsyncGenerator[tuple[str, float]]:
    """Yield complete-word insertions of increasing length, until one is below `thresholds`."""
    prompt, insertion, probability = await predictor.heal_prompt(text)
    for _ in range(MAX_STREAMED_TOKENS):
        if probability < thresholds.long_word_probability or _INVALID_INSERTION.search(insertion):
            return
        if insertion.strip() and not ends_in_word(insertion):
            yield insertion.rstrip(), probability
        if not (top_tokens := await predictor.predict_next_tokens(prompt)):
            return
        if ends_in_word(insertion):
            continuing_tokens = filter(WORD_CONTINUATION_PATTERN.match, top_tokens)
            yield insertion, probability * (1 - sum(map(top_tokens.__getitem__, continuing_tokens)))
        if not (token := max(top_tokens, key=top_tokens.__getitem__)):
            return
        prompt += token
        insertion += token
        probability *= top_tokens[token]
