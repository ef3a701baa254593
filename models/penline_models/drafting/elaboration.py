"""Expands each outline item with related concepts and a claim (Hua et al. 2021)."""

import re

from penline_models.decoding import stopping
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.loop import decode_batch
from penline_models.decoding.pipeline import DecodingPipeline
from penline_models.decoding.sampling import GreedySearch
from penline_models.drafting.outline_item import IndexedItem, parse_outline_item
from penline_models.drafting.plain_text_constraint import create_plain_text_processors
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.tree_pool import TreePool
from penline_models.text.term_rules import TermRules

_FEW_SHOT_EXAMPLES = [
    (
        "Server upgrade",
        "site offline about 30 min",
        "downtime, visitors, saved work",
        "Anyone who relies on the site should save their work before the downtime begins.",
    ),
    (
        "Version 1.2",
        "imports 15% faster",
        "large projects, waiting, workflow",
        "The difference is easiest to notice in large projects, where waiting interrupts work.",
    ),
    (
        "Team habits",
        "review each other's drafts",
        "fresh eyes, mistakes, clarity",
        "Fresh eyes catch the mistakes that an author can no longer see.",
    ),
]
_CLAIM_INSTRUCTION = "Add one general sentence on why it matters."
_MAX_CONCEPT_TOKENS = 14
_MAX_CLAIM_TOKENS = 36
_BATCH_SIZE = 8
_EXTRA_SLOTS_PER_PROMPT = 80
_PROPER_NAME = re.compile(r"(?<=\S )(?!I\b)[A-Z]\w*")


def elaborate_items(
    model: LoadedModel,
    tree_pool: TreePool,
    title: str,
    items: list[IndexedItem],
    term_rules: TermRules,
) -> list[IndexedItem]:
    """Return `items`, each followed by a generated claim that has the same `point_index`.

    A claim is discarded if it is incomplete, violates `term_rules` or introduces a proper name.
    """
    elaborated_items = []
    for batch_start in range(0, len(items), _BATCH_SIZE):
        batch = items[batch_start : batch_start + _BATCH_SIZE]
        claims = _generate_claims(model, tree_pool, title, [item.text for _, item in batch])
        for (point_index, item), claim in zip(batch, claims, strict=True):
            elaborated_items.append(IndexedItem(point_index, item))
            claim = term_rules.apply_replacements_outside(claim, ()) or ""
            source_text = f"{title} {item.text}"
            has_new_name = any(name not in source_text for name in _PROPER_NAME.findall(claim))
            if claim.endswith(".") and not has_new_name:
                elaborated_items.append(IndexedItem(point_index, parse_outline_item(claim)))
    return elaborated_items


def _generate_claims(
    model: LoadedModel, tree_pool: TreePool, title: str, item_texts: list[str]
) -> list[str]:
    """Generate related concepts for each of `item_texts`, then a claim conditioned on them."""
    conversations = [[_format_concept_prompt(title, item_text)] for item_text in item_texts]
    concept_lists = _generate_responses(model, tree_pool, conversations, _MAX_CONCEPT_TOKENS)
    for turns, concepts in zip(conversations, concept_lists, strict=True):
        turns.extend([concepts, _CLAIM_INSTRUCTION])
    return _generate_responses(model, tree_pool, conversations, _MAX_CLAIM_TOKENS)


def _format_concept_prompt(title: str, item_text: str) -> str:
    return f"Title: {title}\nPoint: {item_text}\nList three related concepts."


def _generate_responses(
    model: LoadedModel, tree_pool: TreePool, conversations: list[list[str]], max_tokens: int
) -> list[str]:
    """Greedily decode one sentence of at most `max_tokens` for each conversation, in one batch."""
    example_turns = [
        turn
        for title, item_text, concepts, claim in _FEW_SHOT_EXAMPLES
        for turn in (_format_concept_prompt(title, item_text), concepts, _CLAIM_INSTRUCTION, claim)
    ]
    prompts = [model.encode_conversation([*example_turns, *turns]) for turns in conversations]
    branch_slots = sum(
        len(prompt_ids) - len(prompts[0]) + max_tokens + _EXTRA_SLOTS_PER_PROMPT
        for prompt_ids in prompts
    )
    tree = tree_pool.acquire_tree(prompts[0], max(branch_slots, 0) + max(map(len, prompts)))
    detokenizer = Detokenizer(model.vocabulary)
    pipeline = DecodingPipeline(
        create_plain_text_processors(model.vocabulary),
        [
            stopping.MaxTokensCriterion(max_tokens),
            stopping.LineEndCriterion(model.vocabulary),
            stopping.SentenceEndCriterion(detokenizer),
        ],
    )
    start_nodes = [tree.root.get_descendant(prompt_ids) for prompt_ids in prompts]
    responses = [""] * len(prompts)
    for hypothesis in decode_batch(tree, start_nodes, GreedySearch(), [pipeline] * len(prompts)):
        responses[hypothesis.alternative_index] = detokenizer.get_new_text(hypothesis).strip()
    return responses
