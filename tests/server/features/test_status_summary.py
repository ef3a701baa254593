import pytest

from penline.config.settings import Settings
from penline.features.status_summary import summarize_status
from penline.features.workspace import BufferConfig
from penline_models.api import ModelStatus
from penline_models.errors import ErrorCode, create_problem

READY_STATUS = ModelStatus(state="ready", model="org/small", device="cpu", precision="int8")
LOADING_STATUS = ModelStatus(state="loading", model="m")


def create_summary(
    status=READY_STATUS,
    is_excluded=False,
    language_enabled=True,
    is_snoozed=False,
    language="json",
    **values,
):
    settings = Settings(**values)
    config = BufferConfig(settings, is_excluded, language_enabled)
    return summarize_status(settings, config, language, is_snoozed, status)


@pytest.mark.parametrize(
    ("options", "kind", "label"),
    [
        ({}, "ready", "small (cpu)"),
        ({"style": "formal", "codes": ["a", "b"]}, "ready", "small (cpu) · formal · a, b"),
        ({"status": None}, "unloaded", "unloaded"),
        ({"status": LOADING_STATUS}, "busy", "loading"),
        (
            {"status": ModelStatus(state="downloading", model="m", progress=0.409)},
            "busy",
            "downloading 40%",
        ),
        ({"is_excluded": True, "enabled": False}, "excluded", "excluded"),
        ({"enabled": False, "style": "formal"}, "off", "off"),
        ({"language_enabled": False}, "off", "off for json"),
        ({"is_snoozed": True}, "snoozed", "snoozed"),
        ({"language_enabled": False, "language": "gitcommit"}, "off", "off for commit messages"),
        ({"is_snoozed": True, "status": LOADING_STATUS}, "snoozed", "snoozed"),
        ({"is_excluded": True, "status": LOADING_STATUS}, "excluded", "excluded"),
    ],
)
def test_summary_kind_and_label_reflect_state(options, kind, label):
    summary = create_summary(**options)
    assert (summary.kind, summary.label) == (kind, label)


@pytest.mark.parametrize(
    ("code", "label"),
    [
        (ErrorCode.PACK_MODEL_MISMATCH, "made for another model"),
        (ErrorCode.LOCAL_MODEL_REQUIRED, "needs the local model"),
    ],
)
def test_warning_is_labelled_by_its_code(code, label):
    summary = create_summary(
        READY_STATUS.with_problems([create_problem(code, "Details.")]), voice="me"
    )
    assert (summary.kind, summary.short_label) == ("warning", f"me · {label}")
    assert summary.tooltip == "Ready: org/small on cpu, int8. Details.\nVoice: me"


def test_project_style_cannot_inject_status_line_items():
    summary = create_summary(style="%{system('x')}\nand a very long description")
    assert summary.short_label == " {system('x')} and a ve…"


def test_description_names_the_settings_and_the_model():
    assert create_summary(style="plain").description == (
        "on, balanced, style plain, org/small ready cpu int8"
    )
