"""Next-token distributions from a server, cached by prompt."""

from collections import OrderedDict
from collections.abc import AsyncGenerator

from penline_models.api import ModelConfig
from penline_models.errors import ErrorCode, ModelError
from penline_models.remote.completions import CompletionDelta, CompletionsClient
from penline_models.text.word_boundaries import get_trailing_run

MAX_STREAMED_TOKENS = 12
_TOP_LOGPROB_COUNT = 20
"""The default of vLLM's `max_logprobs` limit."""
_MAX_CACHED_PROMPTS = 256
_UNLISTED_PROBABILITY_FRACTION = 0.5
"""The probability of the unlisted tokens that match, relative to the last listed token's."""
_UNCOVERED_CHARACTER_PENALTY = 0.1

DistributionCache = OrderedDict[tuple[str, int], dict[str, float]]
"""Maps a model's name and a prompt's hash to the top tokens with their probabilities."""


class RemoteTokenPredictor:
    """A cached prompt needs no request, which covers most keystrokes inside a word."""

    def __init__(
        self, client: CompletionsClient, config: ModelConfig, cache: DistributionCache
    ) -> None:
        self._client, self._config, self._cache = client, config, cache
        self._stream: AsyncGenerator[CompletionDelta] | None = None
        self._streamed_text = ""

    async def aclose(self) -> None:
        if self._stream:
            await self._stream.aclose()

    async def predict_next_tokens(self, prompt: str) -> dict[str, float]:
        key = self._get_cache_key(prompt)
        if key in self._cache:
            return self._cache[key]
        continues_stream = self._stream and prompt == self._streamed_text
        if not (continues_stream and await self._read_next_tokens(prompt)):
            await self.aclose()
            self._stream = self._client.stream_completion(
                self._config,
                prompt,
                max_tokens=MAX_STREAMED_TOKENS,
                temperature=0,
                logprobs=_TOP_LOGPROB_COUNT,
            )
            self._streamed_text = prompt
            await self._read_next_tokens(prompt)
        return self._cache.get(key, {})

    async def heal_prompt(self, text: str) -> tuple[str, str, float]:
        """Return a prompt of complete tokens, its suffix after `text`, and that probability."""
        typed_text = get_trailing_run(text)
        if typed_text.strip() == text.strip():  # a server needs a prompt that is not empty
            typed_text = ""
        prompt, probability = text.removesuffix(typed_text), 1.0
        while typed_text:
            top_tokens = await self.predict_next_tokens(prompt)
            matches = {
                token: token_probability
                for token, token_probability in top_tokens.items()
                if token and is_prefix_match(token, typed_text)
            }
            if not matches:
                return text, "", probability
            best_token = _select_best_match(matches, len(typed_text))
            if len(best_token) >= len(typed_text):
                listed_mass = sum(
                    matches[token] for token in matches if len(token) >= len(typed_text)
                )
                unlisted_mass = _UNLISTED_PROBABILITY_FRACTION * min(top_tokens.values())
                probability *= matches[best_token] / (listed_mass + unlisted_mass)
            prompt, typed_text = prompt + best_token, typed_text[len(best_token) :]
        return prompt, prompt[len(text) :], probability

    async def _read_next_tokens(self, prompt: str) -> bool:
        """Cache the stream's next distributions, and return whether it had any."""
        assert self._stream
        async for delta in self._stream:
            if delta.text and not delta.tokens and self._streamed_text == prompt:
                raise ModelError(
                    ErrorCode.SERVER_INCOMPATIBLE,
                    "The server gives no log-probabilities, which ghost text needs.",
                )
            for token in delta.tokens:
                self._cache[self._get_cache_key(self._streamed_text)] = token.top_probabilities
                self._streamed_text += token.text
            while len(self._cache) > _MAX_CACHED_PROMPTS:
                self._cache.popitem(last=False)
            if delta.tokens:
                return True
        return False

    def _get_cache_key(self, prompt: str) -> tuple[str, int]:
        return self._config.name, hash(prompt)


def is_prefix_match(token: str, text: str) -> bool:
    return token.startswith(text) or text.startswith(token)


def _select_best_match(probabilities: dict[str, float], typed_length: int) -> str:
    """Return the most probable token, with a penalty for each typed character that it leaves."""

    def compute_score(token: str) -> float:
        uncovered_count = max(typed_length - len(token), 0)
        return probabilities[token] * _UNCOVERED_CHARACTER_PENALTY**uncovered_count

    return max(probabilities, key=compute_score)
