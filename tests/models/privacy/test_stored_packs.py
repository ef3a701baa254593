"""Training receives no credential, and a pack from an earlier release discloses none."""

import asyncio
import json
import shutil
import sys
import zipfile

import pytest

from penline_models.api import CursorContext, SteeringParams, SuggestRequest
from penline_models.errors import ErrorCode, PackError
from penline_models.packs import archive, manifest, store
from penline_models.training import client
from penline_models.training.jobs import VoiceJob
from tests.credentials import create_credentials, find_leaked_parts
from tests.models.packs.test_store import FIXTURES
from tests.server.harness import CURSOR, FakeEditor, run_in_event_loop

CREDENTIALS = create_credentials()
SENTENCES = [credential.sentence for credential in CREDENTIALS]
PUBLIC_URL = "https://host.example/public"
ECHO_SCRIPT = "import json; print(json.dumps({'summary': [input()]}))"


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path / "home"))


def install_unredacted_voice(texts, has_weights=False):
    old_manifest = store.read_pack("old", FIXTURES / "voice").manifest
    urls = [f"https://host.example/d?auth_token={CREDENTIALS[9].value}", PUBLIC_URL]
    voice = old_manifest.voice.model_copy(update={"addresses": urls})
    with store.write_pack_atomically("old") as directory:
        (directory / manifest.PHRASES_FILE).write_text(json.dumps(texts))
        if has_weights:
            shutil.copy(FIXTURES / "codes" / manifest.WEIGHTS_FILE, directory)
        store.write_manifest(directory, old_manifest.model_copy(update={"voice": voice}))
    return store.open_pack("old")


def export_and_read_pack(pack, archive_path):
    """Export `pack`, import it as `copy`, and return the text of all its files."""
    archive.export_pack(pack, archive_path)
    archive.import_pack(archive_path, "copy")
    with zipfile.ZipFile(archive_path) as zip_file:
        return "".join(zip_file.read(name).decode("latin-1") for name in zip_file.namelist())


@run_in_event_loop
async def test_training_process_receives_no_credential(monkeypatch):
    start_process = asyncio.create_subprocess_exec
    monkeypatch.setattr(
        asyncio,
        "create_subprocess_exec",
        lambda *_, **options: start_process(
            sys.executable, "-X", "utf8", "-c", ECHO_SCRIPT, **options
        ),
    )
    [job_json] = await client.run_training_job(VoiceJob(name="new", texts=SENTENCES), print)
    assert len(json.loads(job_json)["texts"]) == len(SENTENCES)
    assert find_leaked_parts(CREDENTIALS, job_json) == []


def test_exported_voice_has_no_credential(tmp_path):
    pack = install_unredacted_voice(SENTENCES)
    content = export_and_read_pack(pack, tmp_path / "old.zip")
    assert find_leaked_parts(CREDENTIALS, content) == []
    assert "We deploy with" in content
    assert store.open_pack("copy").manifest.voice.addresses == [PUBLIC_URL]
    assert json.loads((pack.directory / manifest.PHRASES_FILE).read_text()) == SENTENCES


def test_exported_codes_have_no_credential(tmp_path):
    old_manifest = store.read_pack("old", FIXTURES / "codes").manifest
    codes = [code.model_copy(update={"examples": SENTENCES[:4]}) for code in old_manifest.codes]
    with store.write_pack_atomically("old") as directory:
        rows = [json.dumps({"text": text, "label": "sea"}) for text in SENTENCES]
        (directory / manifest.LABELS_FILE).write_text("\n".join(rows))
        (directory / manifest.REPORT_FILE).write_text(f"<td>{SENTENCES[6]}</td>")
        store.write_manifest(directory, old_manifest.model_copy(update={"codes": codes}))
    content = export_and_read_pack(store.open_pack("old"), tmp_path / "old.zip")
    assert find_leaked_parts(CREDENTIALS, content) == []


def test_voice_tuned_on_a_credential_is_not_exported(tmp_path):
    pack = install_unredacted_voice(SENTENCES, has_weights=True)
    with pytest.raises(PackError) as error_info:
        archive.export_pack(pack, tmp_path / "old.zip")
    assert error_info.value.code == ErrorCode.PACK_CONTAINS_CREDENTIAL
    assert not (tmp_path / "old.zip").exists()


@run_in_event_loop
async def test_voice_offers_no_url_with_a_credential():
    install_unredacted_voice(SENTENCES)
    editor = FakeEditor(f"[a](https://host.example/{CURSOR}", voice="old")
    completion = await editor.request_completion(is_invoked=True)
    assert completion.texts == ["public"]


def test_voice_suggests_its_terms_but_no_credential(
    get_hub_model_directory, real_model_name, load_model, create_engine
):
    install_unredacted_voice([f"{SENTENCES[6]} We use the Quillmere protocol.\n"] * 20)
    engine = create_engine(load_model(get_hub_model_directory(real_model_name)))

    def get_ghost_text(prefix):
        context = CursorContext(before=prefix, steering=SteeringParams(voice="old"))
        request = SuggestRequest(context=context, low_latency=False, eagerness="eager")
        return "".join(chunk.text for chunk in engine.suggest_text(request))

    assert get_ghost_text("We use the Quillm").startswith("ere")
    first_word = CREDENTIALS[6].value.partition("-")[0]
    assert first_word not in get_ghost_text("We agreed that the password is")
