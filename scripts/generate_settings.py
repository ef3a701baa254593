"""Generate the settings of the docs and the VS Code extension from penline/config/settings.py.

python scripts/generate_settings.py [docs] [vscode]
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from penline.config.json_schema import get_setting_schemas
from penline.config.schema_text import describe_allowed_values
from penline.config.validation import CONFIG_FILE_ONLY, USER_ONLY
from penline.text import languages

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
CLIENT_ONLY_KEY = "penline.server_path"
JAVASCRIPT_INTEGER_LIMIT = 2**53
"""JavaScript rounds integers above this value."""


def render_docs_page(page: str) -> str:
    """Return `page` with its table of settings and its lists of languages regenerated."""
    table_lines = ["| Setting | Default | Values | Meaning |", "|---|---|---|---|"]
    for name, schema in get_setting_schemas().items():
        table_lines.append(_format_table_row(name, schema))
    language_groups = {"Prose": languages.PROSE_LANGUAGES, "Code": languages.CODE_LANGUAGES}
    language_lines = []
    for title, language_ids in language_groups.items():
        formatted_ids = ", ".join(f"`{language_id}`" for language_id in sorted(language_ids))
        language_lines.append(f"- {title}: {formatted_ids}")
    page = _replace_generated_block(page, "settings", table_lines)
    return _replace_generated_block(page, "languages", language_lines)


def _format_table_row(name: str, schema: dict[str, Any]) -> str:
    default = "unset" if schema["default"] is None else f"`{json.dumps(schema['default'])}`"
    description = schema["description"]
    if name in CONFIG_FILE_ONLY:
        description += " Only in `config.toml`."
    elif name in USER_ONLY:
        description += " User settings only."
    return f"| `{name}` | {default} | {describe_allowed_values(schema)} | {description} |"


def _replace_generated_block(page: str, block_name: str, lines: list[str]) -> str:
    pattern = re.compile(rf"(<!-- generated {block_name} -->\n).*?(<!-- end -->)", re.DOTALL)
    content = "\n".join(lines) + "\n"
    return pattern.sub(lambda match: match[1] + content + match[2], page)


def render_vscode_manifest(manifest_text: str) -> str:
    """Return `manifest_text` with every setting except `CLIENT_ONLY_KEY` regenerated."""
    manifest = json.loads(manifest_text)
    configuration = manifest["contributes"].setdefault("configuration", {"title": "Penline"})
    old_properties = configuration.get("properties", {})
    properties = {
        f"penline.{name}": _build_vscode_property(name, schema, order)
        for order, (name, schema) in enumerate(get_setting_schemas().items())
        if name not in CONFIG_FILE_ONLY
    }
    if CLIENT_ONLY_KEY in old_properties:
        properties[CLIENT_ONLY_KEY] = old_properties[CLIENT_ONLY_KEY]
    configuration["properties"] = properties
    return json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"


def _build_vscode_property(name: str, schema: dict[str, Any], order: int) -> dict[str, Any]:
    keywords = {key: value for key, value in schema.items() if key not in ("title", "description")}
    match keywords.get("anyOf"):
        case [variant, {"type": "null"}]:
            # The settings editor shows an input for a nullable value only if `type` is a list.
            del keywords["anyOf"]
            keywords |= variant | {"type": [variant["type"], "null"]}
    if keywords.get("exclusiveMaximum", 0) > JAVASCRIPT_INTEGER_LIMIT:
        keywords["exclusiveMaximum"] = JAVASCRIPT_INTEGER_LIMIT
    return keywords | {
        "markdownDescription": schema["description"],
        "scope": "machine" if name in USER_ONLY else "window",
        "order": order,
    }


TARGETS: dict[str, tuple[Path, Callable[[str], str]]] = {
    "docs": (REPOSITORY_ROOT / "docs/settings.md", render_docs_page),
    "vscode": (REPOSITORY_ROOT / "clients/vscode/package.json", render_vscode_manifest),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="docs, vscode, or both by default")
    for target in parser.parse_args().targets or TARGETS:
        if target not in TARGETS:
            parser.error(f"target must be one of {', '.join(TARGETS)}, but got {target!r}")
        path, render_text = TARGETS[target]
        path.write_text(render_text(path.read_text("utf-8")), "utf-8", newline="\n")


if __name__ == "__main__":
    main()
