"""The `pack`, `codes` and `voice` settings, and the steering parameters that they produce."""

import pytest

from penline.config.resolver import SettingsResolver
from penline_models.api import ControlCode
from penline_models.packs import archive, store
from tests.models.packs.test_store import FIXTURES
from tests.server.cli.test_commands import fake_backend, run_cli, working_directory  # noqa: F401
from tests.server.harness import FakeEditor, check_ghost_text, run_in_event_loop
from tests.server.session import DOCUMENT_PARAMS

EXPECTED_CODES = (
    ControlCode(name="cheerful", weight=0.5),
    ControlCode(name="textbook"),
    ControlCode(name="solar power", weight=2, is_topic=True),
)


@pytest.fixture(autouse=True)
def temporary_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path / "home"))
    archive.import_pack(FIXTURES / "voice", "me")


def resolve_steering(**values):
    """Return the steering parameters for the settings `values`, and the joined problem messages."""
    problems = []
    resolver = SettingsResolver(lambda problem: problems.append(problem.message))
    resolver.set_editor_settings(values)
    return resolver.resolve_settings().steering, " ".join(problems)


@pytest.mark.parametrize(
    "codes",
    [
        ["cheerful:0.5", "textbook", "topic:solar power:2"],
        "cheerful = .5,textbook, solar  power:2,",
    ],
)
def test_codes_setting_accepts_list_or_string(codes):
    steering, problems = resolve_steering(codes=codes)
    assert (steering.pack, steering.codes, problems) == ("starter", EXPECTED_CODES, "")


@pytest.mark.parametrize(
    "settings_text",
    [
        "<!-- penline: codes=cheerful:0.5, textbook, topic:solar power:2 top_k=2 -->",
        '% penline: top_k=2 codes="cheerful:0.5, textbook, topic:solar power:2"',
        '---\npenline: {codes: ["cheerful:0.5", textbook, "topic:solar power:2"], top_k: 2}\n---',
        "---\npenline:\n  codes:\n    - cheerful: 0.5\n    - textbook\n"
        "    - topic: solar power:2\n  top_k: 2\n---",
    ],
)
def test_codes_are_parsed_from_document_settings_line(settings_text):
    editor = FakeEditor(f"{settings_text}\nText‸")
    settings = editor.workspace.get_buffer_config(editor.buffer).settings
    assert (settings.steering.codes, settings.top_k, editor.problems) == (EXPECTED_CODES, 2, [])


def test_codes_key_inside_quoted_value_is_ignored():
    editor = FakeEditor('<!-- penline: style="dress codes: strict" -->\nText‸')
    settings = editor.workspace.get_buffer_config(editor.buffer).settings
    assert (settings.style, settings.codes) == ("dress codes: strict", [])


@pytest.mark.parametrize(
    ("values", "expected_message", "expected_codes"),
    [
        ({"codes": "cheerfull, textbook"}, "Did you mean `cheerful`?", ["textbook"]),
        ({"codes": "cheerful:9"}, "from -3 to 3, as in `name:1.5`, but got 9.", []),
        ({"codes": "cheerful", "pack": "../x"}, "no pack or voice named", []),
        ({"codes": "cheerful", "pack": "me"}, "Set it as `voice`", []),
        ({"codes": "cheerful", "voice": "starter"}, "Set it as `pack`", ["cheerful"]),
        ({"codes": ["textbook"] * 7}, "at most 6 entries, but has 7", ["textbook"] * 6),
        ({"codes": 3}, "`codes` must be a list of codes", []),
    ],
)
def test_invalid_value_is_reported_and_valid_codes_apply(values, expected_message, expected_codes):
    steering, problems = resolve_steering(**values)
    assert expected_message in problems
    assert [code.name for code in steering.codes] == expected_codes
    assert steering.voice == ""


def test_ctrl_model_defaults_to_ctrl_pack():
    steering, problems = resolve_steering(model="Salesforce/ctrl", codes="Wikipedia")
    assert (steering.pack, problems) == ("ctrl", "")


def test_removed_voice_is_reported_and_ignored():
    steering, _ = resolve_steering(voice="me")
    assert steering.voice == "me"
    store.remove_pack("me")
    steering, problems = resolve_steering(voice="me")
    assert steering.voice == ""
    assert "named `me`" in problems


@run_in_event_loop
async def test_source_code_uses_voice_but_not_control_codes():
    editor = FakeEditor("x = ‸", "1", name="a.py", codes="cheerful", voice="me")
    steering = (await editor.get_request_context()).steering
    assert (steering.voice, steering.pack, steering.codes) == ("me", "", ())


def test_voice_provides_mentions_and_urls():
    check_ghost_text("Ask @od‸", "in", "alys", voice="me")
    check_ghost_text("Ask @od‸", "in", "")
    check_ghost_text("Ask‸", " @odalys or @odin", " @odalys or", voice="me")
    check_ghost_text(
        "See [it](https://‸", "example.org/notes/other", "example.org/notes/", voice="me"
    )


def test_generate_command_applies_code_and_voice_flags(fake_backend):  # noqa: F811
    code_flags = ("--code", "cheerful:0.5", "--code", "textbook", "--code", "topic:solar power:2")
    run_cli("generate", *code_flags, "--voice", "me", stdin="Once")
    steering = fake_backend.requests[0].context.steering
    assert (steering.codes, steering.voice) == (EXPECTED_CODES, "me")


@pytest.mark.parametrize(
    "flags", [("--code", "cheerfull"), ("--voice", "you"), ("--raw", "--code", "cheerful")]
)
def test_generate_command_rejects_invalid_flags(fake_backend, flags):  # noqa: F811
    assert run_cli("generate", *flags, stdin="Once").exit_code == 2


def test_protocol_reports_available_and_active_packs(start_server):
    session = start_server(initializationOptions={"codes": "cheerful", "voice": "me"})
    session.open_document("Text")
    pack_listing = session.call_method("penline/packs", **DOCUMENT_PARAMS)["result"]
    assert [pack["name"] for pack in pack_listing["packs"]] == ["starter"]
    assert pack_listing["voices"] == [["me", "a voice"]]
    state = session.call_method("penline/state", **DOCUMENT_PARAMS)["result"]
    assert (state["pack"], state["codes"], state["voice"]) == ("starter", ["cheerful"], "me")


def test_learn_request_rejects_missing_and_relative_paths(start_server, tmp_path):
    session = start_server()
    response = session.call_method("penline/learn", name="new", paths=[str(tmp_path / "absent")])
    assert "does not exist" in response["result"]["refused"]
    assert "error" in session.call_method("penline/learn", name="new", paths=["relative"])
