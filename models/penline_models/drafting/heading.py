"""Samples paragraphs for a heading in one batch, and ranks them by inverse prompting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penline_models.api import DraftRequest, OutputChunk, SteeringParams
from penline_models.decoding import distributions, stopping
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.loop import decode_batch
from penline_models.decoding.pipeline import DecodingPipeline, LogitsProcessor
from penline_models.decoding.processors import create_text_processors
from penline_models.decoding.sampling import Sampler
from penline_models.drafting import prompts
from penline_models.drafting.drafting_pack import DraftingPack
from penline_models.drafting.plain_text_constraint import create_plain_text_processors
from penline_models.engine.adapters import BASE_MODEL_CONFIG, BranchConfig
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import Node, Probabilities, TokenTree
from penline_models.engine.tree_pool import TreePool
from penline_models.steering.resolved_steering import ResolvedSteering
from penline_models.text.sampling_defaults import SamplingParams
from penline_models.text.sentences import iter_sentence_ends

INVERSE_WEIGHT = 1.0
"""The weight of the inverse log-probability in a candidate's score."""
_MIN_TOKENS = 30
_TARGET_TOKENS = 64
"""A paragraph of at least this length stops at the next sentence end."""
_MAX_TOKENS = 110
_SAMPLING_PARAMS = SamplingParams(temperature=0.7, top_k=40, top_p=0.9)
_CONTEXT_CHARACTERS = 1200
_GUIDANCE_SLOTS = 600
_SLOTS_PER_CANDIDATE = 3 * _MAX_TOKENS
_STEERING_SCALE = 0.35
_PROBABILITY_EPSILON = 1e-300


def attenuate_steering(steering: SteeringParams) -> SteeringParams:
    """Scale `steering` down, because the strength for one sentence oversteers a paragraph."""
    codes = tuple(
        code.model_copy(update={"weight": code.weight * _STEERING_SCALE}) for code in steering.codes
    )
    strength = steering.strength * _STEERING_SCALE
    return steering.model_copy(update={"strength": strength, "codes": codes})


class Candidate(NamedTuple):
    """A paragraph, with log p(text | title) and log p(title | text).

    Both are means per token, because sums would favour the shortest paragraph.
    """

    text: str
    forward_log_probability: float
    inverse_log_probability: float

    @property
    def score(self) -> float:
        return self.forward_log_probability + INVERSE_WEIGHT * self.inverse_log_probability


class _PromptConfig(NamedTuple):
    """The forward prompt, and the branch and soft tokens that each inverse prompt uses."""

    forward_branch: BranchConfig
    forward_ids: list[int]
    inverse_branch: BranchConfig = BASE_MODEL_CONFIG
    inverse_soft_ids: tuple[range, range] = (range(0), range(0))


@dataclass
class HeadingDrafter:
    model: LoadedModel
    tree_pool: TreePool
    steering: ResolvedSteering
    request: DraftRequest
    pack: DraftingPack | None = None

    def generate_chunks(self) -> Iterator[OutputChunk]:
        """Yield one chunk for each candidate paragraph, in descending order of score."""
        candidates = sorted(self.generate_candidates(), key=lambda candidate: -candidate.score)
        for rank, candidate in enumerate(candidates):
            yield OutputChunk(
                text=candidate.text,
                probability=math.exp(candidate.inverse_log_probability),
                alternative_index=rank,
            )

    def generate_candidates(self) -> list[Candidate]:
        config = self._create_prompt_config()
        candidate_slots = self.request.candidate_count * _SLOTS_PER_CANDIDATE
        extra_slots = len(config.forward_ids) + _GUIDANCE_SLOTS + candidate_slots
        tree = self.tree_pool.acquire_tree([], extra_slots)
        start_node = tree.get_branch_root(config.forward_branch).get_descendant(config.forward_ids)
        forward_scores = self._sample_paragraphs(tree, start_node)
        inverse_scores = self._compute_inverse_scores(tree, config, list(forward_scores))
        return [
            Candidate(text, forward_scores[text], inverse_score)
            for text, inverse_score in zip(forward_scores, inverse_scores, strict=True)
        ]

    def _create_prompt_config(self) -> _PromptConfig:
        title, vocabulary, pack = self.request.title, self.model.vocabulary, self.pack
        if not pack:
            text_before = self.request.context.before[-_CONTEXT_CHARACTERS:]
            prompt_ids = prompts.encode_heading_prompt(self.model, title, text_before)
            return _PromptConfig(BASE_MODEL_CONFIG, prompt_ids)
        contextual_prompts = pack.contextual_prompts
        if not contextual_prompts:
            prompt_ids = prompts.encode_trained_heading(vocabulary, title)
            return _PromptConfig(pack.branch_config, prompt_ids)
        soft_embeddings = contextual_prompts.compute_soft_embeddings([title])
        branch_config = BranchConfig(pack.branch_config.adapter, soft_embeddings=soft_embeddings)
        title_soft_ids, text_soft_ids = contextual_prompts.get_soft_token_ranges(0, title_count=1)
        prompt_ids = prompts.encode_trained_heading(vocabulary, title, *title_soft_ids)
        return _PromptConfig(branch_config, prompt_ids, branch_config, text_soft_ids)

    def _sample_paragraphs(self, tree: TokenTree, start_node: Node) -> dict[str, float]:
        """Return each distinct paragraph of complete sentences, with its mean log-probability."""
        start_nodes = [start_node] * self.request.candidate_count
        detokenizer = Detokenizer(self.model.vocabulary)
        pipeline = self._create_pipeline(tree, detokenizer)
        output_filter = self.steering.create_output_filter("", "", None)
        sampler = Sampler(np.random.default_rng(self.request.seed or 0), _SAMPLING_PARAMS)
        paragraphs = {}
        for hypothesis in decode_batch(tree, start_nodes, sampler, [pipeline] * len(start_nodes)):
            if pipeline.is_finished(hypothesis):
                text = output_filter.get_visible_text(detokenizer.get_new_text(hypothesis), "stop")
                text = " ".join(text.split())
                if text := text[: max(iter_sentence_ends(text), default=0)]:
                    paragraphs[text] = hypothesis.log_probability / len(hypothesis.token_ids)
        return paragraphs

    def _create_pipeline(self, tree: TokenTree, detokenizer: Detokenizer) -> DecodingPipeline:
        vocabulary = self.model.vocabulary
        text_processors = [
            *create_plain_text_processors(vocabulary),
            _MinLengthProcessor(stopping.SentenceEndCriterion(detokenizer, _MIN_TOKENS)),
            *create_text_processors(detokenizer),
        ]
        return DecodingPipeline(
            self.steering.create_processors(tree, detokenizer, text_processors, _MAX_TOKENS),
            [
                stopping.MaxTokensCriterion(_MAX_TOKENS),
                stopping.LineEndCriterion(vocabulary),
                stopping.SentenceEndCriterion(detokenizer, _TARGET_TOKENS),
            ],
        )

    def _compute_inverse_scores(
        self, tree: TokenTree, config: _PromptConfig, paragraphs: list[str]
    ) -> list[float]:
        """Return the mean log-probability of the title's tokens after each of `paragraphs`."""
        vocabulary = self.model.vocabulary
        title_ids = vocabulary.encode_continuation(f" {self.request.title}")
        prompt_nodes, scored_nodes = [], []
        for text in paragraphs:
            prompt_ids = prompts.encode_trained_inverse(vocabulary, text, *config.inverse_soft_ids)
            prompt_node = tree.get_branch_root(config.inverse_branch).get_descendant(prompt_ids)
            prompt_nodes.append(prompt_node)
            scored_nodes += [prompt_node, *prompt_node.get_path_nodes(title_ids[:-1])]
        # One forward pass over all the paragraphs is faster than one pass for each.
        tree.expand_nodes(scored_nodes)
        scores = []
        for prompt_node in prompt_nodes:
            (probability,) = tree.compute_sequence_probabilities(prompt_node, [title_ids])
            scores.append(math.log(probability + _PROBABILITY_EPSILON) / len(title_ids))
        return scores


@dataclass(frozen=True)
class _MinLengthProcessor(LogitsProcessor):
    """Mask the tokens that end the paragraph, unless `end_criterion` is met."""

    end_criterion: stopping.SentenceEndCriterion

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        if self.end_criterion(hypothesis):
            return probabilities
        vocabulary = self.end_criterion.detokenizer.vocabulary
        newline_ids = vocabulary.find_tokens_with_prefix(b"\n").tolist()
        control_ids = vocabulary.special_tokens.control_ids
        return distributions.mask_tokens(probabilities, control_ids + newline_ids)
