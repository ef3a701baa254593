"""The sampling parameters and token limits that the local and remote back ends share."""

from typing import NamedTuple

from penline_models.api import DecodingParams

_DEFAULT_TOP_P = 0.9
_REWRITE_EXTRA_TOKENS = 16


class SamplingParams(NamedTuple):
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0


REWRITE_SAMPLING = SamplingParams(temperature=0.9, top_p=0.9)
"""For a rewrite request that has a seed."""


def resolve_sampling_params(params: DecodingParams) -> SamplingParams:
    """Fill in the unset fields of `params`. Nucleus sampling is the default without `top_k`."""
    default_top_p = 1.0 if params.top_k else _DEFAULT_TOP_P
    return SamplingParams(params.temperature or 1.0, params.top_k, params.top_p or default_top_p)


def get_rewrite_token_limit(source_token_count: float, max_length_ratio: float) -> int:
    return int(source_token_count * max_length_ratio) + _REWRITE_EXTRA_TOKENS
