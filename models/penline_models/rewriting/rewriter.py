"""Rewrites passages in batches that share the prompt's KV cache."""

import math
from collections.abc import Iterator

import numpy as np

from penline_models.api import OutputChunk, RewriteRequest
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.loop import decode_batch
from penline_models.decoding.pipeline import DecodingPipeline, LogitsProcessor
from penline_models.decoding.sampling import GreedySearch, Sampler
from penline_models.decoding.stopping import LineEndCriterion, MaxTokensCriterion
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import TokenTree
from penline_models.engine.tree_pool import TreePool
from penline_models.engine.vocabulary import Vocabulary
from penline_models.rewriting import processors
from penline_models.rewriting.error_candidates import find_error_candidates
from penline_models.rewriting.passage_task import PassageTask
from penline_models.rewriting.source_proposer import MAX_PROPOSAL_TOKENS, SourceProposer
from penline_models.steering.banned_terms import BannedTermsProcessor
from penline_models.text.sampling_defaults import REWRITE_SAMPLING

_MAX_BATCH_SOURCE_TOKENS = 220
_EXTRA_SLOTS_PER_PASSAGE = MAX_PROPOSAL_TOKENS + 8

_Batch = dict[int, PassageTask]
"""Tasks by the index of their passage in the request."""


def rewrite_passages(
    model: LoadedModel, tree_pool: TreePool, request: RewriteRequest
) -> Iterator[OutputChunk]:
    """Yield one chunk for each passage whose rewrite ends within its token limit."""
    for batch in _iter_batches(model, request):
        tree = _acquire_batch_tree(tree_pool, request, list(batch.values()))
        if request.min_error_evidence:
            _assess_errors(model.vocabulary, tree, request, list(batch.values()))
        for index, task in batch.items():
            if task.is_correct:
                text = task.apply_term_rules(task.passage.text)
                yield OutputChunk(text=text, probability=1, alternative_index=index)
        pending_tasks = {index: task for index, task in batch.items() if not task.is_correct}
        yield from _decode_rewrites(model.vocabulary, tree, request, pending_tasks)


def _iter_batches(model: LoadedModel, request: RewriteRequest) -> Iterator[_Batch]:
    batch: _Batch = {}
    token_count = 0
    for index, passage in enumerate(request.passages):
        task = PassageTask(model, request, passage)
        if batch and token_count + len(task.source_ids) > _MAX_BATCH_SOURCE_TOKENS:
            yield batch
            batch, token_count = {}, 0
        batch[index] = task
        token_count += len(task.source_ids)
    if batch:
        yield batch


def _acquire_batch_tree(
    tree_pool: TreePool, request: RewriteRequest, tasks: list[PassageTask]
) -> TokenTree:
    slot_count = sum(
        len(task.source_ids) + task.max_tokens + _EXTRA_SLOTS_PER_PASSAGE for task in tasks
    )
    branch_count = 2 if request.guidance_scale else 1
    return tree_pool.acquire_tree(tasks[0].prompt_ids, branch_count * slot_count)


def _assess_errors(
    vocabulary: Vocabulary, tree: TokenTree, request: RewriteRequest, tasks: list[PassageTask]
) -> None:
    start_nodes = [tree.root.get_descendant(task.prompt_ids) for task in tasks]
    sources = [task.source_ids for task in tasks]
    candidates_by_task = find_error_candidates(vocabulary, tree, start_nodes, sources)
    for task, candidates in zip(tasks, candidates_by_task, strict=True):
        task.assess_errors(candidates, request.min_error_evidence)


def _decode_rewrites(
    vocabulary: Vocabulary, tree: TokenTree, request: RewriteRequest, batch: _Batch
) -> Iterator[OutputChunk]:
    passage_indices, tasks = list(batch), list(batch.values())
    ends_line = LineEndCriterion(vocabulary)
    pipelines = [
        DecodingPipeline(
            create_processors(tree, request, task), [ends_line, MaxTokensCriterion(task.max_tokens)]
        )
        for task in tasks
    ]
    strategy = GreedySearch()
    if request.seed is not None:
        strategy = Sampler(np.random.default_rng(request.seed), REWRITE_SAMPLING)
    proposer = SourceProposer(tasks, pipelines, expects_copying=request.copy_bias > 0)
    start_nodes = [tree.root.get_descendant(task.prompt_ids) for task in tasks]
    for hypothesis in decode_batch(tree, start_nodes, strategy, pipelines, proposer):
        if ends_line(hypothesis):
            task = tasks[hypothesis.alternative_index]
            text = vocabulary.decode_tokens(hypothesis.token_ids).decode(errors="replace")
            yield OutputChunk(
                text=task.apply_term_rules(text.partition("\n")[0].strip()),
                probability=math.exp(hypothesis.log_probability),
                alternative_index=passage_indices[hypothesis.alternative_index],
            )


def create_processors(
    tree: TokenTree, request: RewriteRequest, task: PassageTask
) -> list[LogitsProcessor]:
    logits_processors: list[LogitsProcessor] = [processors.CandidateProcessor(task)]
    if request.guidance_scale:
        logits_processors.append(
            processors.InstructionGuidanceProcessor(task, tree, request.guidance_scale)
        )
    logits_processors.append(processors.CopyBiasProcessor(task, request.copy_bias))
    if task.requires_evidence:
        min_evidence = request.min_error_evidence
        logits_processors.append(
            processors.EvidenceProcessor(task, request.copy_bias, min_evidence)
        )
    if task.term_rules:
        detokenizer, banned = Detokenizer(task.vocabulary), request.steering.banned
        logits_processors.append(BannedTermsProcessor(detokenizer, tree, task.term_rules, banned))
    return [*logits_processors, processors.ProtectedSpanProcessor(task)]
