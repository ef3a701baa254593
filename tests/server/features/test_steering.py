"""The style and the term rules in the steering parameters of a completion request."""

import pytest

from penline.config.styles import BUILT_IN_STYLES
from tests.server.harness import FakeEditor, run_in_event_loop

USER_DEFINED_STYLES = {"House": {"description": "brisk", "examples": ["Off we go."]}}


@pytest.mark.parametrize(
    ("marked_text", "settings", "expected_description"),
    [
        ("It‸", {}, ""),
        ("It‸", {"style": "Formal"}, BUILT_IN_STYLES["formal"].description),
        ("It‸", {"style": "dry and witty"}, "dry and witty"),
        ("It‸", {"style": "house", "styles": USER_DEFINED_STYLES}, "brisk"),
        ('<!-- penline: style="dry, witty" -->\nIt‸', {"style": "formal"}, "dry, witty"),
        ("---\npenline:\n  style: none\n---\nIt‸", {"style": "formal"}, ""),
    ],
)
@run_in_event_loop
async def test_style_setting_resolves_name_or_description(
    marked_text, settings, expected_description
):
    context = await FakeEditor(marked_text, " is", **settings).get_request_context()
    assert context.steering.description == expected_description


@run_in_event_loop
async def test_project_overrides_style_by_path_and_merges_preferred_terms(tmp_path):
    (tmp_path / ".penline.toml").write_text(
        'prefer = { e-mail = "email" }\n[[overrides]]\npath = "blog/**"\nstyle = "casual"\n'
    )
    editor = FakeEditor("It‸", " is", name=tmp_path / "blog/a.md", prefer={"utilize": "use"})
    steering = (await editor.get_request_context()).steering
    assert steering.examples == BUILT_IN_STYLES["casual"].examples
    assert dict(steering.prefer) == {"utilize": "use", "e-mail": "email"}


@pytest.mark.parametrize(
    ("marked_text", "expected_spelling"), [("x = col‸", "any"), ("# the col‸", "british")]
)
@run_in_event_loop
async def test_code_ignores_style_and_applies_term_rules_only_in_comments(
    marked_text, expected_spelling
):
    editor = FakeEditor(marked_text, "or", name="a.py", style="formal", spelling="british")
    steering = (await editor.get_request_context()).steering
    assert (steering.has_style, steering.spelling) == (False, expected_spelling)


@pytest.mark.parametrize(
    ("key", "invalid_value"),
    [("banned", "very"), ("styles", {"a": "b"}), ("prefer", {"a": " "}), ("style", "x" * 501)],
)
def test_invalid_value_is_reported_with_its_key(key, invalid_value):
    (problem,) = FakeEditor("It‸", **{key: invalid_value}).problems
    assert f"`{key}` must be a " in problem
