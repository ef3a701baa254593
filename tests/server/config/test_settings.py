from pathlib import Path

import pytest

from penline.config.resolver import SettingsResolver
from scripts.generate_settings import TARGETS
from tests.server.harness import FakeEditor, run_in_event_loop


@pytest.fixture(autouse=True)
def temporary_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path))


def resolve_editor_settings(**values):
    problems = []
    resolver = SettingsResolver(lambda problem: problems.append(problem.message))
    resolver.set_editor_settings(values)
    return resolver.resolve_settings(), problems


def test_later_sources_take_precedence(tmp_path):
    resolver = SettingsResolver(pytest.fail)
    project_file = tmp_path / ".penline.toml"

    def resolve_document_settings(settings_line=""):
        return resolver.resolve_settings(tmp_path / "docs/a.md", "markdown", settings_line)

    (tmp_path / "config.toml").write_bytes(b"\xef\xbb\xbfseed = 1\r\ntop_k = 7\r\n")
    assert resolve_document_settings().seed == 1
    resolver.set_editor_settings({"seed": 2})
    assert resolve_document_settings().seed == 2
    project_file.write_text("seed = 3")
    assert resolve_document_settings().seed == 3
    overrides = "[[overrides]]\npath='docs/'\nseed=4\n[[overrides]]\nlanguage=['rst']\nseed=9"
    project_file.write_text(f"seed = 3\n{overrides}")
    assert resolve_document_settings().seed == 4
    assert resolve_document_settings("seed=5").seed == 5
    resolver.set_overrides({"seed": 6})
    settings = resolve_document_settings("seed=5")
    assert (settings.seed, settings.top_k) == (6, 7)


@pytest.mark.parametrize(
    "settings_text",
    [
        "<!-- penline: eagerness=eager top_k=2-->",
        "% penline: eagerness = 'eager', top_k = 2",
        ".. penline: eagerness=eager top_k=2",
        "---\r\ntitle: x\r\npenline:\r\n  eagerness: eager\r\n  top_k: 2\r\nseed: x\r\n---",
        '\ufeff---\npenline: {eagerness: "eager", top_k: 2}\n---',
    ],
)
def test_settings_are_parsed_from_comment_or_front_matter(settings_text):
    editor = FakeEditor(f"{settings_text}\nText‸")
    settings = editor.workspace.get_buffer_config(editor.buffer).settings
    assert (settings.eagerness, settings.top_k, editor.problems) == ("eager", 2, [])


@run_in_event_loop
async def test_partially_typed_settings_line_is_not_reported():
    editor = FakeEditor("<!-- penline: ‸ -->\nText")
    for character in "eagerness=eager":
        editor.type_text(character)
        await editor.request_completion()
    assert editor.problems == []


@run_in_event_loop
async def test_project_and_document_cannot_set_user_only_settings(tmp_path):
    (tmp_path / ".penline.toml").write_text("model='a/b'\n[[overrides]]\npath='*'\nthreads=9")
    editor = FakeEditor("<!-- penline: device=cuda -->\nGo‸", name=tmp_path / "a.md")
    await editor.request_completion()
    model_config = editor.model.completion_requests[0].model
    assert (model_config.name, model_config.threads, model_config.device) == ("auto", 0, "auto")
    assert len(editor.problems) == 3


@pytest.mark.parametrize(
    ("values", "expected_suffix"),
    [
        ({"eagernes": 1}, "`eagernes` is not a setting. Did you mean `eagerness`?"),
        ({"eagerness": "Eagre"}, "must be cautious, balanced or eager. Did you mean `eager`?"),
        ({"alpha": 2}, "`alpha` must be a number from 0 up to 1."),
        ({"enabled": "no"}, "`enabled` must be true or false."),
        ({"decoding": {"typeing": "beam"}}, "for typing and request."),
        ({"model": "./weights"}, "a directory path that is absolute or starts with ~."),
        ({"idle_minutes": 1}, "Set it in your config.toml."),
    ],
)
def test_invalid_setting_is_reported_once_and_valid_settings_apply(values, expected_suffix):
    settings, (problem,) = resolve_editor_settings(seed=3, **values)
    assert problem.startswith("Editor settings: ")
    assert problem.endswith(expected_suffix)
    assert settings.seed == 3


def test_invalid_toml_is_reported_with_file_name(tmp_path):
    (tmp_path / "config.toml").write_text("seed = ")
    _, (problem,) = resolve_editor_settings()
    assert "config.toml, line 1: the text is not valid TOML" in problem


@pytest.mark.parametrize(
    ("decoding", "typing_method", "invoked_method"),
    [
        ("auto", None, "contrastive"),
        ("beam", "beam", "beam"),
        ({"request": "sample"}, None, "sample"),
    ],
)
def test_decoding_setting_selects_methods(decoding, typing_method, invoked_method):
    settings, _ = resolve_editor_settings(decoding=decoding, top_k=3)
    assert getattr(settings.typing_decoding_params, "method", None) == typing_method
    assert settings.invoked_decoding_params.method == invoked_method
    assert settings.invoked_decoding_params.top_k == 3


def test_model_directory_is_expanded_to_absolute_path():
    settings, _ = resolve_editor_settings(model="~/m")
    assert settings.model == str(Path.home().resolve() / "m")


def test_language_overrides_merge_by_normalized_id():
    resolver = SettingsResolver(pytest.fail)
    resolver.set_editor_settings({"languages": {"yaml": True}})
    resolver.set_overrides({"languages": {"git-commit": False}})
    resolver.set_overrides({"languages": {"tex": False}})
    assert resolver.resolve_settings().languages == {
        "yaml": True,
        "gitcommit": False,
        "latex": False,
    }


@pytest.mark.parametrize("target", TARGETS)
def test_generated_settings_are_up_to_date(target):
    path, render_text = TARGETS[target]
    text = path.read_text("utf-8")
    assert render_text(text) == text, f"run: python scripts/generate_settings.py {target}"
