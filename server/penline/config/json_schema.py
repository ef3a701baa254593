"""The JSON schemas of the settings."""

import functools
import json
from typing import Any

from penline.config.settings import Settings


@functools.cache
def get_setting_schemas() -> dict[str, dict[str, Any]]:
    """Return each setting's JSON schema, with `$ref` inlined and `const` replaced by `enum`."""
    root_schema = Settings.model_json_schema()

    def normalize_node(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            definition_name = node["$ref"].rpartition("/")[2]
            return dict(normalize_schema(root_schema["$defs"][definition_name]))
        if "const" in node:
            return {"enum": [node.pop("const")], **node}
        return node

    def normalize_schema(schema: object) -> Any:
        return json.loads(json.dumps(schema), object_hook=normalize_node)

    return dict(normalize_schema(root_schema["properties"]))
