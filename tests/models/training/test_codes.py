import json
import threading

import pytest

from penline_models import paths
from penline_models.api import ContinueRequest, ControlCode, CursorContext, SteeringParams
from penline_models.errors import ErrorCode, ModelError
from penline_models.packs import manifest, store
from penline_models.training import job_runner, topics
from penline_models.training.jobs import LabelledRow
from penline_models.training.pseudo_labeling import compute_macro_f1
from penline_models.training.trainer import Trainer
from tests.models.training_helpers import (
    PACK_NAME,
    WORDS_BY_LABEL,
    create_codes_job,
    create_rows,
    run_job,
)

CONDITIONING_STAGE = "Learning the codes"


@pytest.fixture
def step_log(monkeypatch):
    """A list that receives the stage name of every training step."""
    stage_names = []
    run_step = Trainer._run_step

    def record_step(trainer, stage, *arguments):
        stage_names.append(stage.name)
        return run_step(trainer, stage, *arguments)

    monkeypatch.setattr(Trainer, "_run_step", record_step)
    return stage_names


def generate_continuation(engine, code_name):
    steering = SteeringParams(pack=PACK_NAME, codes=(ControlCode(name=code_name, weight=2),))
    request = ContinueRequest(context=CursorContext(before="The", steering=steering), max_tokens=8)
    return "".join(chunk.text for chunk in engine.continue_text(request))


def interrupt_job(job, step_log):
    """Run `job`, and stop it after the third step of its conditioning stage."""
    stop_event = threading.Event()

    def on_update(update):
        if step_log.count(CONDITIONING_STAGE) == 2:
            stop_event.set()

    # Binding the exception would keep its traceback alive, and with it the job's file lock.
    with pytest.raises(ModelError, check=lambda error: error.code == ErrorCode.TRAINING_STOPPED):
        run_job(job, on_update, stop_event)


@pytest.mark.parametrize(
    "method", ["prefix", "prompt", "autoprompt", "lora", "bitfit", "full", "none"]
)
def test_trained_pack_steers_generation(
    get_tiny_model_directory, load_model, create_engine, method
):
    summary_lines = run_job(create_codes_job(get_tiny_model_directory(), method=method))

    assert "codes: farm, sea" in summary_lines[0]
    assert "BiLSTM, held-out rows: 100.0" in summary_lines[1]
    pack = store.open_pack(PACK_NAME, verify_large_files=True)
    extensions = {file_name.rpartition(".")[2] for file_name in pack.manifest.files}
    assert extensions <= {"json", "safetensors", "html"}
    engine = create_engine(load_model(pack.model_directory or get_tiny_model_directory()))
    assert generate_continuation(engine, "sea") != generate_continuation(engine, "farm")
    context = CursorContext(before="", steering=SteeringParams(pack=PACK_NAME))
    assert not engine.steering_resolver.resolve_steering(context).warnings
    assert not paths.get_training_directory(PACK_NAME).exists()


def test_unlabelled_rows_are_pseudo_labelled_and_reported(get_tiny_model_directory):
    rows = create_rows(labelled_fraction=0.5)
    summary_lines = run_job(create_codes_job(get_tiny_model_directory(), rows=rows, method="none"))

    assert "30 rows had no label" in summary_lines[1]
    pack = store.open_pack(PACK_NAME)
    assert [(code.rows, code.model_labelled) for code in pack.manifest.codes] == [(15, 15)] * 2
    for line in (pack.directory / manifest.LABELS_FILE).read_text().splitlines():
        record = json.loads(line)
        assert record["model_labelled"]
        assert record["text"].split()[1] in WORDS_BY_LABEL[record["label"]]


def test_dataset_without_labels_trains_single_code(get_tiny_model_directory):
    rows = create_rows(20, labelled_fraction=0)
    run_job(create_codes_job(get_tiny_model_directory(), rows=rows))

    assert [code.name for code in store.open_pack(PACK_NAME).manifest.codes] == [PACK_NAME]


def test_report_escapes_html_in_user_text(get_tiny_model_directory):
    rows = [row.model_copy(update={"text": f"<script> {row.text}"}) for row in create_rows()]
    run_job(create_codes_job(get_tiny_model_directory(), rows=rows, credit="<b>Us</b>"))

    report_html = (store.open_pack(PACK_NAME).directory / manifest.REPORT_FILE).read_text()
    assert "&lt;script&gt;" in report_html
    assert "<script" not in report_html
    assert "<b>Us" not in report_html
    assert report_html.count("data:image/png") == 2
    assert "Control accuracy" in report_html


def test_interrupted_run_resumes_from_checkpoint(get_tiny_model_directory, step_log):
    job = create_codes_job(get_tiny_model_directory(), method="bitfit")
    interrupt_job(job, step_log)
    assert PACK_NAME not in store.list_pack_names()
    interrupted_step_count = len(step_log)

    step_log.clear()
    run_job(job)
    assert set(step_log) == {CONDITIONING_STAGE}
    resumed_step_count = len(step_log)

    step_log.clear()
    run_job(job)
    assert len(step_log) == interrupted_step_count + resumed_step_count


def test_checkpoint_with_older_format_version_is_discarded(
    get_tiny_model_directory, step_log, monkeypatch
):
    job = create_codes_job(get_tiny_model_directory(), method="bitfit")
    with monkeypatch.context() as version_patch:
        version_patch.setattr(job_runner, "CHECKPOINT_FORMAT_VERSION", 1)
        interrupt_job(job, step_log)

    step_log.clear()
    run_job(job)
    assert step_log[0] == "Training the classifier"


def test_exhausted_time_budget_limits_each_stage_to_one_step(get_tiny_model_directory, step_log):
    run_job(create_codes_job(get_tiny_model_directory(), minutes=1e-9))

    assert step_log == ["Training the classifier", "Adapting to the text", CONDITIONING_STAGE]
    assert store.open_pack(PACK_NAME).manifest.method == "prefix"


def test_prefix_tuning_rejects_recurrent_model(get_tiny_model_directory):
    job = create_codes_job(get_tiny_model_directory("hybrid"))

    with pytest.raises(ModelError, match="--method full") as error_info:
        run_job(job)
    assert error_info.value.code == ErrorCode.TRAINING_METHOD_UNSUPPORTED


def test_assign_topics_fills_empty_topics_with_keywords():
    rows = [
        LabelledRow(text="That volcano was there"),
        LabelledRow(text="That volcano erupts"),
        LabelledRow(text="That was that"),
        LabelledRow(text="今天火山喷发"),
        LabelledRow(text="火山"),
        LabelledRow(text="That is it", topic="explicit"),
    ]

    top_keywords = [row.topic.partition(" ")[0] for row in topics.assign_topics(rows)]

    assert top_keywords == ["volcano", "volcano", "", "火山", "火山", "explicit"]


def test_macro_f1_averages_per_class_scores():
    macro_f1 = compute_macro_f1(true_labels=[0, 0, 0, 1], predicted_labels=[0, 0, 1, 1])

    assert macro_f1 == pytest.approx(100 * (4 / 5 + 2 / 3) / 2)
