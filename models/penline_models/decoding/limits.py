"""The context length and KV cache slots that decoding needs."""

from penline_models.api import DecodingParams
from penline_models.decoding.contrastive import PROSE_DEFAULTS
from penline_models.errors import ErrorCode, ModelError

DEFAULT_BEAM_COUNT = 4
_SPECULATIVE_SLOTS_PER_CANDIDATE = 14


def estimate_slot_count(params: DecodingParams, max_tokens: int, alternative_count: int) -> int:
    """Return the KV cache slots that decoding needs in addition to the prompt's."""
    if params.method == "beam":
        return max(params.top_k or DEFAULT_BEAM_COUNT, alternative_count) * (max_tokens + 1)
    candidate_count = 1
    if params.method == "contrastive":
        candidate_count = params.top_k or PROSE_DEFAULTS.candidate_count
    return alternative_count * (max_tokens + _SPECULATIVE_SLOTS_PER_CANDIDATE * candidate_count)


def check_context_length(prompt_length: int, new_token_count: int, max_positions: int) -> None:
    if prompt_length + new_token_count > max_positions:
        raise ModelError(
            ErrorCode.CONTEXT_LENGTH_EXCEEDED,
            "The prompt's {prompt_length} tokens and {new_token_count} new tokens exceed this "
            "model's limit of {max_positions}. Shorten the text or request fewer tokens.",
            prompt_length=prompt_length,
            new_token_count=new_token_count,
            max_positions=max_positions,
        )
