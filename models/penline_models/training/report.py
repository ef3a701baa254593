"""The results of a codes job: summary lines for the terminal, and an HTML report for the pack."""

import base64
import io
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
lazy from matplotlib.figure import Figure

from penline_models.packs.manifest import Manifest
from penline_models.training.batches import Example, pad_examples
from penline_models.training.objectives import compute_pairwise_similarities
from penline_models.training.sample_generation import Sample
from penline_models.training.weight_tuning import TuningModule

_ISOTROPY_CANDIDATE_COUNT = 100
_ISOTROPY_TEXT_COUNT = 8
_MAX_TEXT_CHARACTERS = 1000
_MAX_TEXT_TOKENS = 64
_SMOOTHING_WINDOWS_PER_STAGE = 15


@torch.no_grad()
def measure_token_similarity(tuning_module: TuningModule, texts: list[str]) -> dict[str, Tensor]:
    """Return the `isotropy` of several long `texts`, and the `similarity_matrix` of the longest."""
    trainable_model = tuning_module.trainable_model
    vocabulary = trainable_model.vocabulary
    texts_by_length = sorted(texts[:_ISOTROPY_CANDIDATE_COUNT], key=len, reverse=True)
    examples = []
    for text in texts_by_length[:_ISOTROPY_TEXT_COUNT]:
        token_ids = vocabulary.encode_text(text[:_MAX_TEXT_CHARACTERS])
        examples.append(Example(vocabulary.special_tokens.start_ids, token_ids[:_MAX_TEXT_TOKENS]))
    batch = pad_examples(examples, trainable_model.device)
    tuning_module.eval()
    _, hidden_states = tuning_module(batch.token_ids, batch.code_indices)
    mean_similarity = (
        compute_pairwise_similarities(hidden_states, batch.loss_mask).mean().nan_to_num()
    )
    longest_text_states = hidden_states[0][batch.loss_mask[0]]
    normalized_states = F.normalize(longest_text_states.float(), dim=1)
    return {
        "isotropy": (1 - mean_similarity).cpu(),
        "similarity_matrix": (normalized_states @ normalized_states.T).cpu(),
    }


@dataclass(frozen=True)
class TrainingReport:
    pack_name: str
    manifest: Manifest
    losses_by_stage: dict[str, list[float]]
    initial_similarity: dict[str, Tensor]
    """The result of `measure_token_similarity` before training."""
    final_similarity: dict[str, Tensor]
    f1_scores: dict[str, float]
    samples: list[Sample]
    elapsed_seconds: float
    process_count: int

    def format_summary(self) -> list[str]:
        duration = f"{self.elapsed_seconds / 60:.1f} minutes"
        if self.process_count > 1:
            duration += f" on {self.process_count} processes"
        lines = [f"Trained `{self.pack_name}` in {duration}, with {self.manifest.summary}."]
        pseudo_label_count = sum(code.model_labelled for code in self.manifest.codes)
        if pseudo_label_count > 0:
            lines.append(
                f"{pseudo_label_count} rows had no label, and are model-labelled in labels.jsonl."
            )
        for evaluation_name, f1_score in self.f1_scores.items():
            lines.append(f"Macro F1 of the {evaluation_name}: {f1_score:.1f}")
        if len(self.manifest.codes) > 1:
            correct_samples = [
                sample for sample in self.samples if sample.predicted_code_name == sample.code_name
            ]
            accuracy = len(correct_samples) / len(self.samples)
            lines.append(
                f"Control accuracy: {accuracy:.0%} of {len(self.samples)} samples, "
                "by the pack's own classifier"
            )
        initial_isotropy = float(self.initial_similarity["isotropy"])
        final_isotropy = float(self.final_similarity["isotropy"])
        lines.append(f"Isotropy: {initial_isotropy:.2f} before, {final_isotropy:.2f} after")
        return lines

    def render_html(self) -> str:
        template_path = resources.files(__package__).joinpath("report.html")
        environment = jinja2.Environment(autoescape=True)
        template = environment.from_string(template_path.read_text(encoding="utf-8"))
        return template.render(
            pack_name=self.pack_name,
            manifest=self.manifest,
            summary_lines=self.format_summary(),
            samples=sorted(self.samples),
            loss_chart_uri=self._plot_losses() if self.losses_by_stage else None,
            similarity_chart_uri=self._plot_similarity_matrices(),
        )

    def _plot_losses(self) -> str:
        """Return a data URI of each stage's loss curve and its moving average."""
        stage_count = len(self.losses_by_stage)
        figure = Figure(figsize=(3.2 * stage_count, 2.6), layout="constrained")
        for subplot_index, (stage_name, losses) in enumerate(self.losses_by_stage.items(), 1):
            axes = figure.add_subplot(1, stage_count, subplot_index)
            axes.plot(losses, alpha=0.25, color="C0")
            window_size = len(losses) // _SMOOTHING_WINDOWS_PER_STAGE + 1
            moving_average = np.convolve(losses, np.ones(window_size) / window_size, "valid")
            window_centers = np.arange(len(moving_average)) + window_size // 2
            axes.plot(window_centers, moving_average, color="C0")
            axes.set(title=stage_name, xlabel="step", ylabel="loss")
        return _encode_data_uri(figure)

    def _plot_similarity_matrices(self) -> str:
        """Return a data URI of the token similarity matrices before and after training."""
        figure = Figure(figsize=(7, 3), layout="constrained")
        subplots = figure.subplots(1, 2)
        measurements = {"Before": self.initial_similarity, "After": self.final_similarity}
        for axes, (title, measurement) in zip(subplots, measurements.items(), strict=True):
            image = axes.imshow(measurement["similarity_matrix"].numpy(), vmin=0, vmax=1)
            axes.set(title=title, xlabel="token")
        figure.colorbar(image, ax=subplots, label="cosine")
        return _encode_data_uri(figure)


def _encode_data_uri(figure: Any) -> str:
    png_buffer = io.BytesIO()
    figure.savefig(png_buffer, format="png")
    base64_png = base64.b64encode(png_buffer.getvalue()).decode()
    return f"data:image/png;base64,{base64_png}"
