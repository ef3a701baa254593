"""Parsing of the `pack`, `codes` and `voice` settings, and validation against installed packs."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from penline.config.schema_text import suggest_close_match
from penline.errors import ProblemHandler, ServerErrorCode
from penline_models.api import MAX_ACTIVE_CODES, MAX_CODE_WEIGHT, ControlCode, SteeringParams
from penline_models.errors import ErrorCode, PackError, create_problem
from penline_models.packs import store
from penline_models.packs.manifest import PACK_KIND_DESCRIPTIONS, Manifest, PackKind

NONE = "none"
AUTO = "auto"

_TOPIC_PREFIX = "topic:"
_CODE_ENTRY = re.compile(
    r"(?P<topic>topic\s*[:=]\s*)?(?P<name>.+?)(?:\s*[:=]\s*(?P<weight>[-+]?\d*\.?\d+))?",
    re.IGNORECASE,
)
_CTRL_MODEL_NAME = re.compile(r"(^|[/\\])ctrl$", re.IGNORECASE)


def split_code_entries(codes: str | list[str]) -> list[str]:
    """Return the entries of `codes` with normalized whitespace, except empty ones and `none`."""
    raw_entries = codes.split(",") if isinstance(codes, str) else codes
    entries = (" ".join(entry.split()) for entry in raw_entries)
    return [entry for entry in entries if entry.lower() not in ("", NONE)]


def parse_control_code(entry: str) -> ControlCode:
    """Parse `name`, `name:0.5` or `topic:some words`. A name with a space is also a topic."""
    match = _CODE_ENTRY.fullmatch(entry)
    assert match
    name = match["name"]
    weight = float(match["weight"] or 1)
    if abs(weight) > MAX_CODE_WEIGHT:
        raise PackError(
            ErrorCode.CONTROL_CODE_INVALID,
            "A weight in `codes` must be from -{max_weight} to {max_weight}, as in `name:1.5`, "
            "but got {weight}.",
            max_weight=MAX_CODE_WEIGHT,
            weight=f"{weight:g}",
        )
    is_topic = bool(match["topic"]) or " " in name
    return ControlCode(name=name, weight=weight, is_topic=is_topic)


def resolve_pack_name(pack_setting: str, model_name: str) -> str:
    """Return `pack_setting`, or the built-in pack for `model_name` if it is `auto`."""
    if pack_setting != AUTO:
        return pack_setting
    return store.CTRL_PACK if _CTRL_MODEL_NAME.search(model_name) else store.STARTER_PACK


def drop_unavailable_packs(values: dict[str, Any], on_problem: ProblemHandler) -> dict[str, Any]:
    """Return `values` without unavailable packs, codes and voices, and report each of those."""
    values = dict(values)
    for kind in PACK_KIND_DESCRIPTIONS:
        # Each kind is also the key of a setting. `pack` is validated below, with `codes`.
        if kind == "pack" or values.get(kind, NONE) == NONE:
            continue
        try:
            _load_manifest(values[kind], kind)
        except PackError as error:
            on_problem(error.problem)
            del values[kind]

    entries = split_code_entries(values.get("codes", []))
    pack_setting = values.get("pack", AUTO)
    if entries or pack_setting != AUTO:
        try:
            pack_name = resolve_pack_name(pack_setting, values.get("model", AUTO))
            manifest = _load_manifest(pack_name, "pack")
            values["codes"] = _filter_code_entries(entries, pack_name, manifest, on_problem)
        except PackError as error:
            on_problem(error.problem)
            values |= {"pack": AUTO, "codes": []}
    return values


def _load_manifest(pack_name: str, expected_kind: PackKind) -> Manifest:
    manifest = store.open_pack(pack_name).manifest
    if manifest.kind != expected_kind:
        raise PackError(
            ErrorCode.PACK_KIND_MISMATCH,
            "`{pack_name}` is {actual_description}, not {expected_description}. "
            "Set it as `{actual_kind}`.",
            pack_name=pack_name,
            actual_description=PACK_KIND_DESCRIPTIONS[manifest.kind],
            expected_description=PACK_KIND_DESCRIPTIONS[expected_kind],
            actual_kind=manifest.kind,
        )
    return manifest


def _filter_code_entries(
    entries: list[str], pack_name: str, manifest: Manifest, on_problem: ProblemHandler
) -> list[str]:
    """Return the first `MAX_ACTIVE_CODES` valid `entries`, and report the others."""
    valid_entries = []
    for entry in entries:
        try:
            valid_entries.append(_resolve_code_entry(entry, pack_name, manifest))
        except PackError as error:
            on_problem(error.problem)
    if len(valid_entries) > MAX_ACTIVE_CODES:
        on_problem(
            create_problem(
                ServerErrorCode.SETTING_INVALID,
                "`codes` can have at most {max_count} entries, but has {code_count}. "
                "Only the first {max_count} apply.",
                max_count=MAX_ACTIVE_CODES,
                code_count=len(valid_entries),
            )
        )
    return valid_entries[:MAX_ACTIVE_CODES]


def _resolve_code_entry(entry: str, pack_name: str, manifest: Manifest) -> str:
    """Return `entry`, or raise `PackError` if it is neither a topic nor a code in `manifest`.

    Words without the `topic:` prefix resolve to the code with their hyphenated name, if any.
    """
    code = parse_control_code(entry)
    if code.is_topic:
        hyphenated_name = code.name.replace(" ", "-")
        has_topic_prefix = ":" in entry[: len(_TOPIC_PREFIX)]
        if not has_topic_prefix and manifest.find_code(hyphenated_name):
            return f"{hyphenated_name}:{code.weight}"
    elif not manifest.find_code(code.name):
        available_names = [pack_code.name for pack_code in manifest.codes]
        raise PackError(
            ErrorCode.CONTROL_CODE_INVALID,
            "The pack `{pack_name}` has no code `{code_name}`.{hint} "
            "Its codes are {available_names}. For a topic, write `topic:{code_name}`.",
            pack_name=pack_name,
            code_name=code.name,
            hint=suggest_close_match(code.name, available_names),
            available_names=", ".join(available_names),
        )
    return entry


def get_pack_mentions(steering: SteeringParams) -> list[str]:
    """Return the `@names` stored in the pack and the voice of `steering`."""
    return [name for manifest in _iter_active_manifests(steering) for name in manifest.names]


def get_voice_urls(steering: SteeringParams) -> list[str]:
    voices = (manifest.voice for manifest in _iter_active_manifests(steering))
    return [url for voice in voices if voice for url in voice.addresses]


def _iter_active_manifests(steering: SteeringParams) -> Iterator[Manifest]:
    for pack_name in filter(None, (steering.pack, steering.voice)):
        with contextlib.suppress(PackError):
            yield store.open_pack(pack_name).manifest


def load_manifests() -> dict[str, Manifest]:
    """Return the manifest of every pack and voice that can be opened, by name."""
    manifests = {}
    for pack_name in store.list_pack_names():
        with contextlib.suppress(PackError):
            manifests[pack_name] = store.open_pack(pack_name).manifest
    return manifests
