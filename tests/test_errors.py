"""Errors and warnings carry a code and fields."""

import ast
import string
from pathlib import Path

from penline_models.errors import ErrorCode, ModelError, Problem

ROOT = Path(__file__).parents[1]


def iter_problem_calls():
    """Yield each call in the source whose first argument is an error code, with its location."""
    for path in [*ROOT.glob("models/**/*.py"), *ROOT.glob("server/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and node.args[1:]:
                enum_name = ast.unparse(node.args[0]).partition(".")[0]
                if enum_name in ("ErrorCode", "ServerErrorCode"):
                    yield f"{path}:{node.lineno}", node


def test_every_template_is_static_and_has_its_fields():
    calls = list(iter_problem_calls())
    assert len(calls) > 100
    for location, call in calls:
        template = call.args[1]
        is_constant_name = isinstance(template, ast.Name) and template.id.isupper()
        assert is_constant_name or isinstance(template, ast.Constant), location
        if isinstance(template, ast.Constant):
            placeholders = {name for _, name, *_ in string.Formatter().parse(template.value)}
            fields = {keyword.arg for keyword in call.keywords}
            assert placeholders <= fields | {None, "model_setting"}, location


def test_field_values_are_not_templates():
    error = ModelError(ErrorCode.MODEL_NOT_FOUND, "No model {name}.", name=Path("{0} `model`"))
    assert str(error.with_fields(model_setting="rewrite_model")) == "No model {0} `model`."


def test_caller_names_the_model_setting_after_a_round_trip():
    error = ModelError(ErrorCode.OUT_OF_MEMORY, "{size:.1f} GB. Set `{model_setting}`.", size=1.25)
    copy = ModelError.from_problem(Problem.model_validate_json(error.problem.model_dump_json()))
    assert (copy.code, str(copy)) == (ErrorCode.OUT_OF_MEMORY, "1.2 GB. Set `model`.")
    assert str(copy.with_fields(model_setting="rewrite_model")) == "1.2 GB. Set `rewrite_model`."
