"""Token trees match a cache-free model after any sequence of edits, evictions and preemptions."""

import random

import pytest

from penline_models.engine.token_tree import NoPreemption, TokenTree
from penline_models.engine.tree_pool import DEFAULT_SLOT_COUNT, TreePool
from penline_models.errors import ErrorCode, ModelError
from tests.models import engine_helpers, tiny_models

RANDOM_TOKEN_ID_LIMIT = 12
"""The limit is low so that random branches often share prefixes."""
MAX_DOCUMENT_TOKENS = 60
PREEMPTION_PROBABILITY = 0.2


class PreemptedError(Exception):
    pass


class CountdownPreemptionHook(NoPreemption):
    """Raises `PreemptedError` once, after `remaining_layer_count` more layer boundaries."""

    remaining_layer_count = -1

    def on_layer_boundary(self):
        self.remaining_layer_count -= 1
        if self.remaining_layer_count == -1:
            raise PreemptedError


def generate_random_tokens(rng, token_count):
    return [rng.randrange(1, RANDOM_TOKEN_ID_LIMIT) for _ in range(token_count)]


def apply_random_edit(rng, token_ids):
    """Delete and insert tokens at a random index, which is usually the end of `token_ids`."""
    length = len(token_ids)
    edit_index = rng.choice([length, length, rng.randint(1, length)])
    deleted_count = rng.choice([0, 0, 1, 5])
    inserted_ids = generate_random_tokens(rng, rng.choice([0, 1, 1, 2, 9]))
    deletion_start = max(edit_index - deleted_count, 1)
    edited_ids = token_ids[:deletion_start] + inserted_ids + token_ids[edit_index:]
    return edited_ids[-MAX_DOCUMENT_TOKENS:]


def expand_sequence(tree, token_ids):
    """Expand and return the last node of `token_ids`."""
    node = tree.root.get_descendant(token_ids)
    tree.expand_nodes([node])
    return node


@pytest.mark.parametrize("architecture", tiny_models.ARCHITECTURES)
def test_random_edits_evictions_and_preemptions_match_reference(
    architecture, get_tiny_model_directory, load_model
):
    model_directory = get_tiny_model_directory(architecture)
    rng = random.Random(architecture)
    preemption_hook = CountdownPreemptionHook()
    evaluated_ids = []
    model = engine_helpers.instrument_model(
        load_model(model_directory), lambda batch: evaluated_ids.extend(batch.token_ids)
    )
    tree = TokenTree(model.runner, 160, preemption_hook)
    documents = [generate_random_tokens(rng, 30), generate_random_tokens(rng, 20)]
    previous_nodes = []
    for _ in range(35):
        document_index = rng.randrange(len(documents))
        documents[document_index] = apply_random_edit(rng, documents[document_index])
        cursor_node = tree.root.get_descendant(documents[document_index])
        branches = [generate_random_tokens(rng, rng.randrange(3)) for _ in range(3)]
        nodes = [cursor_node.get_descendant(branch) for branch in branches]
        if previous_nodes:
            nodes += rng.sample(previous_nodes, 1)  # This node may have been evicted.
        if rng.random() < PREEMPTION_PROBABILITY:
            preemption_hook.remaining_layer_count = rng.randrange(2)
        try:
            tree.expand_nodes(nodes)
        except PreemptedError:
            continue
        for node in nodes:
            engine_helpers.assert_matches_reference(model_directory, node)
        previous_nodes.append(nodes[0])
    assert len(evaluated_ids) > 2 * tree.slot_count, "the test must exercise slot reuse"


@pytest.mark.parametrize("architecture", ["llama", "gemma", "hybrid"])
def test_preempted_forward_pass_is_rolled_back(architecture, get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory(architecture)
    preemption_hook = CountdownPreemptionHook()
    tree = TokenTree(load_model(model_directory).runner, 64, preemption_hook)
    prompt_ids = list(range(1, 20))
    expand_sequence(tree, prompt_ids)
    preempted_node = tree.root.get_descendant([*prompt_ids, 30, 31, 32])
    preemption_hook.remaining_layer_count = 1  # Preempt after the first layer has written its keys.
    with pytest.raises(PreemptedError):
        tree.expand_nodes([preempted_node])
    assert tree.count_cached_tokens(preempted_node.get_token_ids()) == len(prompt_ids)
    sibling_node = tree.root.get_descendant([*prompt_ids, 40, 41])
    for node in (sibling_node, preempted_node):
        tree.expand_nodes([node])
        engine_helpers.assert_matches_reference(model_directory, node)


def test_only_uncached_tokens_are_evaluated(get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory()
    evaluated_ids = []
    model = engine_helpers.instrument_model(
        load_model(model_directory), lambda batch: evaluated_ids.extend(batch.token_ids)
    )
    tree = TokenTree(model.runner, 512, NoPreemption())
    prompt_ids = list(range(1, 300))
    expand_sequence(tree, prompt_ids)
    assert evaluated_ids == prompt_ids
    evaluated_ids.clear()
    for suffix_ids in ([7], [7, 8], [9], [7], []):
        node = expand_sequence(tree, prompt_ids + suffix_ids)
        engine_helpers.assert_matches_reference(model_directory, node)
    assert evaluated_ids == [7, 8, 9]


def test_tree_remains_usable_after_cache_overflow(get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory()
    tree = TokenTree(load_model(model_directory).runner, 32, NoPreemption())
    with pytest.raises(ModelError, match="does not fit") as exception_info:
        expand_sequence(tree, range(1, 50))
    assert exception_info.value.code == ErrorCode.KV_CACHE_FULL
    engine_helpers.assert_matches_reference(model_directory, expand_sequence(tree, range(1, 20)))


def test_pool_evicts_least_recently_used_tree(get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory()
    runner = load_model(model_directory).runner
    rng = random.Random(0)
    max_tree_count = 3
    budget_bytes = max_tree_count * DEFAULT_SLOT_COUNT * runner.slot_bytes
    tree_pool = TreePool(runner, budget_bytes, NoPreemption())
    documents = [[20 + index, *generate_random_tokens(rng, 50)] for index in range(5)]
    recent_indices = []
    acquired_trees = set()
    for _ in range(40):
        document_index = rng.randrange(len(documents))
        token_ids = documents[document_index]
        token_ids += generate_random_tokens(rng, 2)
        is_cached = tree_pool.count_cached_tokens(token_ids) >= 50
        assert is_cached == (document_index in recent_indices)
        tree = tree_pool.acquire_tree(token_ids)
        acquired_trees.add(tree)
        engine_helpers.assert_matches_reference(model_directory, expand_sequence(tree, token_ids))
        other_indices = [index for index in recent_indices if index != document_index]
        recent_indices = [*other_indices, document_index][-max_tree_count:]
    assert len(acquired_trees) == max_tree_count


def test_pool_budget_scales_with_typing_client_count(get_tiny_model_directory, load_model):
    runner = load_model(get_tiny_model_directory()).runner
    tree_pool = TreePool(runner, 2 * DEFAULT_SLOT_COUNT * runner.slot_bytes, NoPreemption())
    documents = [[20 + index] * 40 for index in range(7)]

    def list_cached_documents():
        return [token_ids for token_ids in documents if tree_pool.count_cached_tokens(token_ids)]

    tree_pool.typing_client_count = 3
    for token_ids in documents[:6]:
        expand_sequence(tree_pool.acquire_tree(token_ids), token_ids)
    assert list_cached_documents() == documents[:6]
    tree_pool.typing_client_count = 1
    expand_sequence(tree_pool.acquire_tree(documents[6]), documents[6])
    assert list_cached_documents() == documents[5:]


def test_pool_allocates_larger_trees_up_to_the_slot_limit(get_tiny_model_directory, load_model):
    tree_pool = TreePool(load_model(get_tiny_model_directory()).runner, 0, NoPreemption())
    tree = tree_pool.acquire_tree([1, 2], extra_slots=DEFAULT_SLOT_COUNT)
    assert tree.slot_count >= DEFAULT_SLOT_COUNT + 2
    with pytest.raises(ModelError, match="Lower top_k") as exception_info:
        tree_pool.acquire_tree([1, 2], extra_slots=100 * DEFAULT_SLOT_COUNT)
    assert exception_info.value.code == ErrorCode.KV_CACHE_FULL
