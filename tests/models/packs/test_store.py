"""Import, export, verification and removal of packs."""

import functools
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from penline.cli.app import app
from penline_models import paths
from penline_models.api import (
    ContinueRequest,
    ControlCode,
    CursorContext,
    SteeringParams,
    SuggestRequest,
)
from penline_models.errors import ErrorCode, PackError
from penline_models.packs import archive, store
from penline_models.packs.manifest import Manifest

FIXTURES = Path(__file__).with_name("format-1")
"""Packs in format 1, trained on the real test model. Every later release must open them."""


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pack_directory():
    """The directory of the `codes` fixture pack, installed under the name `old`."""
    archive.import_pack(FIXTURES / "codes", "old")
    return store.open_pack("old").directory


def run_packs_command(*arguments):
    return CliRunner().invoke(app, ["packs", *arguments], catch_exceptions=False)


def test_format_1_packs_load_and_steer_generation(
    pack_directory, get_hub_model_directory, real_model_name, load_model, create_engine
):
    archive.import_pack(FIXTURES / "voice", "me")
    engine = create_engine(load_model(get_hub_model_directory(real_model_name), "auto"))

    def generate_continuation(code_name, steer_by):
        codes = (ControlCode(name=code_name),)
        steering = SteeringParams(pack="old", codes=codes, steer_by=steer_by)
        context = CursorContext(before="We went out and saw the", steering=steering)
        assert not engine.steering_resolver.resolve_steering(context).warnings
        chunks = engine.continue_text(ContinueRequest(context=context, max_tokens=6))
        return "".join(chunk.text for chunk in chunks)

    for steer_by in ("auto", "prompt", "rerank"):
        assert generate_continuation("sea", steer_by) != generate_continuation("farm", steer_by)

    pack_context = CursorContext(before="", steering=SteeringParams(pack="old"))
    classifier = engine.steering_resolver.resolve_steering(pack_context).loaded_pack.classifier
    log_probabilities = classifier.compute_log_probabilities(["a cow", "a ship"])
    assert log_probabilities.argmax(1).tolist() == [0, 1]

    voice_context = CursorContext(before="We read the Quillm", steering=SteeringParams(voice="me"))
    suggestion = engine.suggest_text(SuggestRequest(context=voice_context, low_latency=False))
    assert suggestion[0].text == "ere"


def test_starter_pack_is_valid_and_under_10_mb():
    manifest = store.open_pack(store.STARTER_PACK, verify_large_files=True).manifest
    assert sum(file_entry.bytes for file_entry in manifest.files.values()) < 10e6
    assert len(manifest.codes) >= 6
    assert all(code.description and code.examples for code in manifest.codes)


def test_export_import_and_remove_commands(pack_directory):
    assert "your own phrases" in run_packs_command("export", "old").stdout
    assert "File exists" in run_packs_command("export", "old").stderr
    assert "already have" in run_packs_command("import", "old.zip").stderr
    assert run_packs_command("import", "old.zip", "--name", "copy").exit_code == 0
    assert store.open_pack("copy").manifest == store.open_pack("old").manifest
    assert "sea: sea (" in run_packs_command("show", "copy").stdout
    assert run_packs_command("remove", "old").exit_code == 0
    listed_names = [line.split()[0] for line in run_packs_command().stdout.splitlines()]
    assert listed_names == ["starter", "ctrl", "copy"]
    assert "your own" not in run_packs_command("export", "starter").stdout
    assert "cannot be removed" in run_packs_command("remove", "starter").stderr
    assert "Did you mean `copy`?" in run_packs_command("remove", "cpoy").stderr


def update_manifest(pack_directory, **updated_fields):
    manifest_path = pack_directory / "pack.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | updated_fields))


def flip_last_weight_bit(pack_directory):
    weights_path = pack_directory / "weights.safetensors"
    content = bytearray(weights_path.read_bytes())
    content[-1] ^= 1
    weights_path.write_bytes(content)


EMPTY_FILE_ENTRY = {"bytes": 0, "sha256": ""}


@pytest.mark.parametrize(
    ("corrupt_pack", "expected_reason"),
    [
        (flip_last_weight_bit, "weights.safetensors does not match its checksum"),
        (lambda directory: (directory / "weights.safetensors").write_bytes(b"x"), "has 1 bytes"),
        (lambda directory: (directory / "weights.safetensors").unlink(), "weights.safetensors"),
        (lambda directory: (directory / "pack.json").write_text("{"), "not JSON"),
        (functools.partial(update_manifest, format=2), "Upgrade Penline"),
        (functools.partial(update_manifest, method="pickle"), "`method"),
        (functools.partial(update_manifest, files={"../escape.json": EMPTY_FILE_ENTRY}), "`files"),
        (functools.partial(update_manifest, files={"model.pkl": EMPTY_FILE_ENTRY}), "`files"),
    ],
)
def test_corrupt_pack_is_rejected_with_the_reason(pack_directory, corrupt_pack, expected_reason):
    corrupt_pack(pack_directory)
    assert expected_reason in run_packs_command("show", "old").stderr
    assert expected_reason in run_packs_command("list").stdout
    shutil.make_archive("bad", "zip", pack_directory)
    assert expected_reason in run_packs_command("import", "bad.zip").stderr
    assert "bad" not in store.list_pack_names()
    assert run_packs_command("remove", "old").exit_code == 0


def test_import_copies_only_files_in_the_manifest(pack_directory, tmp_path):
    shutil.make_archive("zipped", "zip", pack_directory.parent, "old")
    with zipfile.ZipFile("zipped.zip", "a") as zip_file:
        zip_file.writestr("old/run.py", "")
    assert run_packs_command("import", "zipped.zip").exit_code == 0
    assert not list(tmp_path.rglob("run.py"))
    Path("text.zip").write_text("No zip")
    assert "not a pack" in run_packs_command("import", "text.zip").stderr


@pytest.mark.parametrize("pack_name", ["../up", "a/b", "", ".", "starter", "None", "a\n"])
def test_import_rejects_paths_and_reserved_names(pack_name):
    with pytest.raises(PackError) as error_info:
        archive.import_pack(FIXTURES / "voice", pack_name)
    assert error_info.value.code == ErrorCode.PACK_NAME_INVALID


def test_interrupted_write_preserves_the_existing_pack(pack_directory):
    with pytest.raises(KeyboardInterrupt), store.write_pack_atomically("old") as staging_directory:
        store.write_manifest(staging_directory, Manifest(method="none"))
        raise KeyboardInterrupt
    assert store.open_pack("old").manifest.method == "prefix"

    # A process that is killed between the two renames leaves only the backup directory.
    pack_directory.rename(pack_directory.with_suffix(".old"))
    assert store.list_pack_names() == [*store.BUILT_IN_PACKS, "old"]
    assert store.open_pack("old").manifest.method == "prefix"
    assert not list(paths.get_packs_directory().glob("*.part"))


FIELD_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=4),
    lambda elements: st.lists(elements, max_size=2),
)


@given(st.dictionaries(st.sampled_from(list(Manifest.model_fields)), FIELD_VALUES))
def test_arbitrary_manifest_parses_or_raises_pack_error(updated_fields):
    manifest_bytes = json.dumps({"format": 1, "method": "none"} | updated_fields).encode()
    try:
        assert store.parse_manifest("any", manifest_bytes).format == 1
    except PackError as error:
        assert "`any`" in str(error)
