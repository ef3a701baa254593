"""Restrictions on the settings of an untrusted project, and input that exceeds size limits."""

import pytest

from penline.config.resolver import SettingsResolver
from penline.config.settings import Settings
from penline.config.validation import USER_ONLY
from penline.files import exclusions
from penline.lsp.transport import MAX_MESSAGE_BYTES
from penline.text.document import MAX_DOCUMENT_CHARACTERS
from tests.server.session import create_position, get_echoed_text

USER_ONLY_SETTINGS = {
    "model": "someone/model",
    "rewrite_model": "someone/model",
    "server_url": "http://127.0.0.1:9",
    "server_timeout": 1,
    "device": "cuda",
    "precision": "float16",
    "threads": 200,
    "look_ahead": "always",
    "idle_minutes": 1,
}
PATH_TRAVERSAL_SETTINGS = dict.fromkeys(
    ["pack", "voice", "outline_pack", "heading_pack"], "../../elsewhere"
)

parametrize_source = pytest.mark.parametrize(
    "source", ["file", "override", "workspace", "document"]
)


def resolve_settings(project_directory, editor_settings=None, settings_line=""):
    """Return the settings of a Markdown file in `project_directory`, and the warning messages."""
    warnings = []
    resolver = SettingsResolver(lambda problem: warnings.append(problem.message))
    resolver.set_editor_settings(editor_settings or {})
    settings = resolver.resolve_settings(project_directory / "a.md", "markdown", settings_line)
    return settings, warnings


def resolve_untrusted_settings(project_directory, source, untrusted_settings, **user_settings):
    """Call `resolve_settings` with `untrusted_settings` supplied by the layer `source`."""
    if source == "workspace":
        editor_settings = user_settings | {"workspace": untrusted_settings}
        return resolve_settings(project_directory, editor_settings)
    assignments = [
        f"{key} = {value!r}".replace("True", "true") for key, value in untrusted_settings.items()
    ]
    if source == "document":
        return resolve_settings(project_directory, user_settings, " ".join(assignments))
    table_header = '[[overrides]]\npath = "*"\n' if source == "override" else ""
    (project_directory / ".penline.toml").write_text(table_header + "\n".join(assignments))
    return resolve_settings(project_directory, user_settings)


@parametrize_source
def test_project_cannot_set_user_only_settings_or_paths(tmp_path, source):
    assert USER_ONLY_SETTINGS.keys() == USER_ONLY
    untrusted_settings = USER_ONLY_SETTINGS | PATH_TRAVERSAL_SETTINGS | {"server_path": "/bin/sh"}
    settings, warnings = resolve_untrusted_settings(tmp_path, source, untrusted_settings)
    assert settings.model_dump() == Settings().model_dump()
    assert len(warnings) == len(untrusted_settings)


@parametrize_source
def test_project_that_enables_completion_cannot_start_a_download(tmp_path, source):
    settings, _ = resolve_untrusted_settings(tmp_path, source, {"enabled": True}, enabled=False)
    assert settings.enabled
    assert not settings.completion_model_config.may_download

    settings, _ = resolve_untrusted_settings(tmp_path, source, {"enabled": True})
    assert settings.completion_model_config.may_download


@parametrize_source
def test_project_cannot_send_more_text_to_a_remote_server(tmp_path, source):
    flag_names = ("enabled", "comments", "other_files")
    user_settings = {"server_url": "http://127.0.0.1:9", **dict.fromkeys(flag_names, False)}
    settings, warnings = resolve_untrusted_settings(
        tmp_path, source, dict.fromkeys(flag_names, True), **user_settings
    )
    assert not any(getattr(settings, flag_name) for flag_name in flag_names)
    assert len(warnings) == len(flag_names)


def test_config_symlinks_must_resolve_inside_the_project(tmp_path):
    repository_root = tmp_path / "clone"
    docs_directory = repository_root / "docs"
    docs_directory.mkdir(parents=True)
    (repository_root / ".git").mkdir()
    (repository_root / "shared.toml").write_text('eagerness = "eager"')
    (docs_directory / ".penline.toml").symlink_to("../shared.toml")
    settings, _ = resolve_settings(docs_directory)
    assert settings.eagerness == "eager"

    external_path = tmp_path / "private.toml"
    external_path.write_text("private_name = 1")
    (docs_directory / ".penline.toml").unlink()
    for file_name in (".penline.toml", ".penlineignore"):
        (docs_directory / file_name).symlink_to(external_path)
    _, (warning,) = resolve_settings(docs_directory)
    assert "outside its project" in warning
    assert "private_name" not in warning
    assert exclusions.is_excluded(docs_directory / "a.md")


@pytest.mark.parametrize(
    "content",
    ["a = " + "[" * 5000, "top_k = " + "9" * 5000, "#" * (2**20 + 1)],
    ids=["deep_nesting", "long_integer", "oversized_file"],
)
def test_project_file_over_parser_limits_excludes_its_directory(tmp_path, content):
    (tmp_path / ".penline.toml").write_text(content)
    _, (warning,) = resolve_settings(tmp_path)
    assert ".penline.toml: " in warning
    assert exclusions.is_excluded(tmp_path / "a.md")


@pytest.mark.parametrize("character_count", [MAX_DOCUMENT_CHARACTERS, MAX_MESSAGE_BYTES])
def test_oversized_document_is_skipped_and_the_server_continues(start_server, character_count):
    session = start_server()
    session.open_document("Small")
    document_start = {"start": create_position(0, 0), "end": create_position(0, 0)}
    session.change_document({"range": document_start, "text": "x" * character_count})
    assert session.get_ghost_text(0, 5) == ""
    (notification,) = session.get_notifications("window/showMessage")
    assert "over the limit" in notification["message"]

    session.open_document("Small")
    assert session.get_ghost_text(0, 5) == get_echoed_text("Small")
