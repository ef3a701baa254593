"""Redacts a stored pack for export. An earlier release stored its training text unredacted."""

import hashlib
import html
import json
import re

from pydantic import TypeAdapter, ValidationError

from penline_models.errors import ErrorCode, PackError
from penline_models.packs.manifest import (
    LABELS_FILE,
    MANIFEST_FILE,
    PHRASES_FILE,
    REPORT_FILE,
    WEIGHTS_FILE,
    FileEntry,
    Manifest,
)
from penline_models.packs.store import Pack
from penline_models.privacy.fields import redact_fields
from penline_models.privacy.redaction import contains_credential, find_credentials, redact_text

_HTML_TEXT = re.compile(r"(?<=>)[^<>]+(?=<)")


def build_redacted_files(pack: Pack) -> dict[str, bytes]:
    """Return the redacted content of each file of `pack` that changes, including its manifest."""
    try:
        texts = _read_phrases(pack)
        files = _redact_training_files(pack, texts)
    except ValidationError, UnicodeError:
        raise pack.create_corruption_error("its training text cannot be parsed") from None
    if PHRASES_FILE in files and WEIGHTS_FILE in pack.manifest.files:
        raise PackError(
            ErrorCode.PACK_CONTAINS_CREDENTIAL,
            "The voice `{pack_name}` was tuned on text that contains a credential, which its "
            "weights can reproduce. Run `penline learn` again, which redacts it, and export that.",
            pack_name=pack.name,
        )
    file_entries = {
        file_name: FileEntry(bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
        for file_name, content in files.items()
    }
    values = {text[start:end] for text in texts for start, end in find_credentials(text)}
    manifest = _redact_manifest(pack.manifest, "\n".join(values))
    manifest = manifest.model_copy(update={"files": manifest.files | file_entries})
    if manifest != pack.manifest:
        files[MANIFEST_FILE] = f"{manifest.model_dump_json(indent=2, exclude_none=True)}\n".encode()
    return files


def _read_phrases(pack: Pack) -> list[str]:
    if PHRASES_FILE not in pack.manifest.files:
        return []
    return TypeAdapter(list[str]).validate_json((pack.directory / PHRASES_FILE).read_bytes())


def _redact_training_files(pack: Pack, texts: list[str]) -> dict[str, bytes]:
    files = {}
    if (redacted_texts := list(map(redact_text, texts))) != texts:
        files[PHRASES_FILE] = json.dumps(redacted_texts, ensure_ascii=False, indent=0).encode()
    for file_name, redact_content in ((LABELS_FILE, _redact_rows), (REPORT_FILE, _redact_html)):
        if file_name in pack.manifest.files:
            content = (pack.directory / file_name).read_text("utf-8")
            if (redacted_content := redact_content(content)) != content:
                files[file_name] = redacted_content.encode()
    return files


def _redact_rows(content: str) -> str:
    row_adapter = TypeAdapter(dict[str, str | bool])
    lines = []
    for line in filter(None, content.split("\n")):
        row = row_adapter.validate_json(line)
        row["text"] = redact_text(str(row.get("text", "")))
        lines.append(f"{json.dumps(row, ensure_ascii=False)}\n")
    return "".join(lines)


def _redact_html(content: str) -> str:
    """Redact the text between tags. The attributes hold only the charts, as Base64."""

    def redact_match(match: re.Match[str]) -> str:
        text = html.unescape(match[0])
        return html.escape(redact_text(text)) if find_credentials(text) else match[0]

    return _HTML_TEXT.sub(redact_match, content)


def _redact_manifest(manifest: Manifest, credential_values: str) -> Manifest:
    """Redact the examples, and drop each name or URL with a credential or from inside one."""
    update: dict[str, object] = {
        "codes": [redact_fields(code, skipped_fields={"name"}) for code in manifest.codes],
        "names": [
            name
            for name in manifest.names
            if not contains_credential(name) and f"@{name}" not in credential_values
        ],
    }
    if voice := manifest.voice:
        addresses = [url for url in voice.addresses if not contains_credential(url)]
        update["voice"] = voice.model_copy(update={"addresses": addresses})
    return manifest.model_copy(update=update)
