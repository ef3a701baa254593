"""The training loop, with a time budget, checkpointing and data parallelism."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from penline_models.errors import ErrorCode, ModelError
from penline_models.training.checkpoints import Checkpoint, CheckpointStore
from penline_models.training.jobs import TrainingUpdate, UpdateCallback

_MIN_CHECKPOINT_INTERVAL_SECONDS = 20
_CHECKPOINT_INTERVAL_TO_SAVE_TIME_RATIO = 30
_ADAM_BETAS = (0.9, 0.98)
_INITIAL_LEARNING_RATE_SCALE = 0.1
_WARMUP_FRACTION = 0.05
_MAX_SCHEDULE_PROGRESS = 0.99
"""Keeps the learning rate positive for a stage's first step if its deadline has already passed."""
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Stage:
    """A phase of training. It ends after its last batch or at its deadline."""

    name: str
    objective: nn.Module
    """Maps a batch to its loss."""
    batches: Sequence[Any]
    learning_rate: float
    deadline_fraction: float
    """The deadline, as a fraction of the run's time budget."""
    run_search_step: Callable[[Any, Accelerator], None] | None = None
    """If set, it is called after each backward pass instead of the optimizer step."""


class Trainer:
    def __init__(
        self,
        accelerator: Accelerator,
        checkpoint_store: CheckpointStore,
        budget_seconds: float,
        start_time: float,
        on_update: UpdateCallback,
        stop_event: threading.Event,
    ) -> None:
        self.accelerator = accelerator
        self.budget_seconds = budget_seconds
        self.losses_by_stage: dict[str, list[float]] = {}
        self._checkpoint_store = checkpoint_store
        self._on_update = on_update
        self._stop_event = stop_event
        self._fraction_done = 0.0
        resumed_seconds = checkpoint_store.read_elapsed_seconds()
        self.is_resumed = resumed_seconds > 0
        self._start_time = start_time - resumed_seconds

    @property
    def is_main_process(self) -> bool:
        return bool(self.accelerator.is_main_process)

    @property
    def elapsed_seconds(self) -> float:
        """The duration of the run, including the time before it was resumed."""
        return time.monotonic() - self._start_time

    def report_progress(self, stage_name: str, fraction_done: float = 0) -> None:
        """Send a progress update, or raise `ModelError` if a stop was requested.

        This does not synchronize, so use it for work that only one process does.
        """
        if self._stop_event.is_set():
            raise _create_stopped_error()
        if self.budget_seconds > 0:
            fraction_done = max(fraction_done, self.elapsed_seconds / self.budget_seconds)
        self._fraction_done = min(max(self._fraction_done, fraction_done), 1)
        update = TrainingUpdate(
            stage=stage_name,
            fraction_done=self._fraction_done,
            seconds_left=self._estimate_remaining_seconds(),
        )
        self._on_update(update)

    def synchronize_progress(
        self,
        stage_name: str,
        fraction_done: float = 0,
        on_stop: Callable[[], None] = lambda: None,
    ) -> float:
        """Report progress, and return the elapsed fraction of the time budget.

        This is a collective operation: all processes must call it, and they get the same result.
        If any process has a stop request, all of them call `on_stop` and raise `ModelError`.
        """
        stop_flag = 1.0 if self._stop_event.is_set() else 0.0
        local_state = torch.tensor([self.elapsed_seconds, stop_flag]).to(self.accelerator.device)
        mean_elapsed_seconds, mean_stop_flag = self.accelerator.reduce(local_state, "mean").tolist()
        if mean_stop_flag > 0:
            on_stop()
            raise _create_stopped_error()
        # A stop request that arrived during the reduction is handled at the next synchronization.
        if not self._stop_event.is_set():
            self.report_progress(stage_name, fraction_done)
        return float(mean_elapsed_seconds / self.budget_seconds)

    def load_or_compute_tensors(
        self, checkpoint_name: str, compute_tensors: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """Return `compute_tensors()`, checkpointed so that a resumed run does not recompute it."""
        checkpoint = self._checkpoint_store.load_checkpoint(checkpoint_name)
        if checkpoint is None:
            checkpoint = Checkpoint(compute_tensors(), metadata={})
            self._checkpoint_store.save_checkpoint(
                checkpoint_name, checkpoint, self.elapsed_seconds
            )
        return checkpoint.tensors

    def run_stage(self, stage: Stage) -> None:
        """Train `stage.objective` for at least one step, resuming from the stage's checkpoint."""
        accelerator = self.accelerator
        objective = stage.objective.to(accelerator.device)
        parameters = {
            name: parameter
            for name, parameter in objective.named_parameters()
            if parameter.requires_grad
        }
        optimizer = torch.optim.AdamW(
            parameters.values(), stage.learning_rate, _ADAM_BETAS, weight_decay=0, fused=True
        )
        stage_state: dict[str, Any] = {
            "losses": [],
            "start_fraction": self.synchronize_progress(stage.name),
            "is_complete": False,
        }
        if checkpoint := self._checkpoint_store.load_checkpoint(stage.name):
            stage_state = checkpoint.metadata
            _restore_training_state(checkpoint.tensors, parameters, optimizer)
        losses = stage_state["losses"]
        self.losses_by_stage[stage.name] = losses
        start_fraction = stage_state["start_fraction"]
        duration_fraction = stage.deadline_fraction - start_fraction
        step_count = math.ceil(len(stage.batches) / accelerator.num_processes)
        distributed_objective = accelerator.prepare_model(objective.train())
        next_checkpoint_seconds = self.elapsed_seconds + _MIN_CHECKPOINT_INTERVAL_SECONDS

        def save_checkpoint() -> None:
            nonlocal next_checkpoint_seconds
            save_start_seconds = self.elapsed_seconds
            tensors: dict[str, Tensor] = dict(parameters)
            if not stage_state["is_complete"]:
                tensors |= _flatten_optimizer_state(parameters, optimizer)
            self._checkpoint_store.save_checkpoint(
                stage.name, Checkpoint(tensors, stage_state), save_start_seconds
            )
            save_seconds = self.elapsed_seconds - save_start_seconds
            next_checkpoint_seconds = self.elapsed_seconds + max(
                _MIN_CHECKPOINT_INTERVAL_SECONDS,
                _CHECKPOINT_INTERVAL_TO_SAVE_TIME_RATIO * save_seconds,
            )

        while not stage_state["is_complete"]:
            step_index = len(losses)
            step_progress = step_index / step_count
            fraction_done = start_fraction + step_progress * duration_fraction
            elapsed_fraction = self.synchronize_progress(stage.name, fraction_done, save_checkpoint)
            time_progress = (elapsed_fraction - start_fraction) / max(duration_fraction, 1e-9)
            progress = max(step_progress, time_progress)
            if step_index > 0 and progress >= 1:
                stage_state["is_complete"] = True
            else:
                batch_index = step_index * accelerator.num_processes + accelerator.process_index
                batch = stage.batches[batch_index % len(stage.batches)]
                loss = self._run_step(stage, distributed_objective, optimizer, batch, progress)
                losses.append(loss)
            if stage_state["is_complete"] or self.elapsed_seconds > next_checkpoint_seconds:
                save_checkpoint()
        objective.eval()
        accelerator.free_memory()

    def _estimate_remaining_seconds(self) -> float | None:
        """Use the time budget if there is one, and otherwise extrapolate from the progress."""
        if self.budget_seconds > 0:
            total_seconds = self.budget_seconds
        elif self._fraction_done > 0:
            total_seconds = self.elapsed_seconds / self._fraction_done
        else:
            return None
        return total_seconds * (1 - self._fraction_done)

    def _run_step(
        self,
        stage: Stage,
        distributed_objective: Any,
        optimizer: torch.optim.AdamW,
        batch: Any,
        progress: float,
    ) -> float:
        """Update the parameters on `batch`, and return its loss."""
        loss = distributed_objective(batch)
        if not loss.isfinite():
            raise ModelError(
                ErrorCode.TRAINING_FAILED,
                "The loss must be finite, but it is {loss} in the stage `{stage_name}`. "
                "Try another `--method` or `--model`.",
                loss=str(loss.item()),  # JSON cannot represent a non-finite float.
                stage_name=stage.name,
            )
        self.accelerator.backward(loss)
        if stage.run_search_step:
            stage.run_search_step(batch, self.accelerator)
        else:
            (parameter_group,) = optimizer.param_groups
            parameter_group["lr"] = stage.learning_rate * _compute_learning_rate_scale(progress)
            nn.utils.clip_grad_norm_(parameter_group["params"], _MAX_GRADIENT_NORM)
            optimizer.step()
        optimizer.zero_grad()
        return round(float(loss.item()), 4)


def _create_stopped_error() -> ModelError:
    return ModelError(ErrorCode.TRAINING_STOPPED, "Training was stopped.")


def _compute_learning_rate_scale(progress: float) -> float:
    """Return the factor of a linear warmup and linear decay at `progress`, from 0 to 1."""
    progress = min(progress, _MAX_SCHEDULE_PROGRESS)
    warmup_scale = _INITIAL_LEARNING_RATE_SCALE + progress / _WARMUP_FRACTION
    return min(warmup_scale, 1 - progress)


def _flatten_optimizer_state(
    parameters: dict[str, nn.Parameter], optimizer: torch.optim.AdamW
) -> dict[str, Tensor]:
    """Return the state tensors of `optimizer`, keyed by `parameter_name/state_name`."""
    return {
        f"{parameter_name}/{state_name}": tensor
        for parameter_name, parameter in parameters.items()
        for state_name, tensor in optimizer.state.get(parameter, {}).items()
    }


@torch.no_grad()
def _restore_training_state(
    tensors: dict[str, Tensor], parameters: dict[str, nn.Parameter], optimizer: torch.optim.AdamW
) -> None:
    """Copy a checkpoint's `tensors` into `parameters` and the state of `optimizer`."""
    for key, tensor in tensors.items():
        parameter_name, _, state_name = key.partition("/")
        parameter = parameters[parameter_name]
        if state_name:
            optimizer.state[parameter][state_name] = tensor.to(parameter.device)
        else:
            parameter.copy_(tensor)
