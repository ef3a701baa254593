"""A pack that is loaded for one model. Weights trained for a different model are ignored."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from penline_models.engine import download
from penline_models.engine.adapters import (
    BASE_MODEL_CONFIG,
    Adapter,
    BranchConfig,
    parse_module_adapters,
)
from penline_models.engine.forward_batch import AdapterRunner
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import NoPreemption, TokenTree
from penline_models.errors import ErrorCode, Problem, create_problem
from penline_models.packs import headers
from penline_models.packs import manifest as manifests
from penline_models.packs.store import Pack
from penline_models.privacy.redaction import redact_text
from penline_models.steering.classifier import IntentClassifier
from penline_models.steering.ngram_model import DEFAULT_GATE, NgramModel

_MAX_PREFIX_TOKENS = 64
_NATIVE_CODES_MODEL_NAME = "Salesforce/ctrl"
_CORRUPT_FILE_ERRORS = (
    OSError,
    SafetensorError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
)


class LoadedPack:
    def __init__(self, pack: Pack, model: LoadedModel) -> None:
        self.pack = pack
        self.manifest = pack.manifest
        self._model = model
        self.matches_model = self._is_trained_for_model()
        self.adapter: Adapter | None = None
        self.branch_configs: list[BranchConfig] = []
        """The no-code config, then one per code. Empty unless the pack has tuned this model."""
        self.probe: tuple[Tensor, Tensor] | None = None
        """The linear probe's weight and bias."""
        if self.matches_model and self.manifest.method != "native":
            with self._translate_load_errors(manifests.WEIGHTS_FILE):
                self._load_weights(self._load_tensors(manifests.WEIGHTS_FILE))

    @property
    def warning(self) -> Problem | None:
        """The warning that the pack's weights are for a different model, if they are."""
        if self.matches_model or self.manifest.method == "none":
            return None
        base_model_info = self.manifest.model
        if self.manifest.voice:
            fallback = "only its n-gram model is used"
        else:
            fallback = "its codes steer by prompt"
        return create_problem(
            ErrorCode.PACK_MODEL_MISMATCH,
            "The weights of `{pack_name}` are for {pack_model}, so {fallback}.",
            pack_name=self.pack.name,
            pack_model=base_model_info.name if base_model_info else _NATIVE_CODES_MODEL_NAME,
            fallback=fallback,
        )

    @functools.cached_property
    def ngram_model(self) -> NgramModel:
        with self._translate_load_errors(manifests.PHRASES_FILE):
            gate = self.manifest.voice.gate if self.manifest.voice else []
            if len(gate) != len(DEFAULT_GATE):
                raise ValueError(
                    f"voice.gate must have {len(DEFAULT_GATE)} weights, got {len(gate)}"
                )
            texts = TypeAdapter(list[str]).validate_json(self._read_file(manifests.PHRASES_FILE))
            # An imported voice, or one from an earlier release, has not passed the privacy gate.
            return NgramModel(self._model.vocabulary, map(redact_text, texts), gate)

    @functools.cached_property
    def classifier(self) -> IntentClassifier | None:
        if manifests.CLASSIFIER_FILE not in self.manifest.files:
            return None
        with self._translate_load_errors(manifests.CLASSIFIER_FILE):
            classifier = IntentClassifier(len(self.manifest.codes))
            classifier.load_state_dict(self._load_tensors(manifests.CLASSIFIER_FILE))
            return classifier

    def _is_trained_for_model(self) -> bool:
        model_directory = self._model.directory
        if self.manifest.method == "native":
            return download.read_model_type(model_directory) == "ctrl"
        if self.manifest.tuning_method == "full":
            return model_directory == self.pack.model_directory
        if self.manifest.model is None:
            return False
        return self.manifest.model.fingerprint == download.compute_fingerprint(model_directory)

    def _load_weights(self, tensors: dict[str, Tensor]) -> None:
        """Set the branch configs and the probe from `tensors`, and validate their shapes."""
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise ValueError(f"tensor {name!r} must be finite, but contains NaN or infinity")
        self._load_branch_configs(tensors)
        # Run one token, so that a shape error names the pack now and not at a later keystroke.
        hidden_state = self._run_validation_pass()
        self.hidden_size = len(hidden_state)
        if "probe/weight" in tensors:
            self.probe = tensors["probe/weight"].float(), tensors["probe/bias"].float()
            probe_logits = torch.nn.functional.linear(hidden_state, *self.probe)
            probe_logits.view(len(self.manifest.codes))  # Raises unless each code has one logit.

    def _load_branch_configs(self, tensors: dict[str, Tensor]) -> None:
        method = self.manifest.tuning_method
        if method == "none":
            return
        runner = self._model.runner
        config_count = len(self.manifest.codes) + 1
        if method == "full":
            self.branch_configs = [BASE_MODEL_CONFIG] * config_count
        elif not isinstance(runner, AdapterRunner):
            self.matches_model = False
        elif method in headers.PREFIX_METHODS:
            prefixes = tensors["prefixes"]  # [configs, layers, 2, heads, positions, head_size]
            prefix_length = prefixes.shape[4]
            if len(prefixes) != config_count or not 0 < prefix_length <= _MAX_PREFIX_TOKENS:
                raise ValueError(
                    f"expected {config_count} prefixes of 1 to {_MAX_PREFIX_TOKENS} tokens, "
                    f"got {len(prefixes)} of {prefix_length} tokens"
                )
            self.branch_configs = [BranchConfig(prefix=prefix) for prefix in prefixes]
        else:
            self.adapter = runner.create_adapter(parse_module_adapters(tensors))
            self.branch_configs = [BranchConfig(self.adapter)] * config_count

    def _run_validation_pass(self) -> Tensor:
        """Return the hidden state of token 0 under the no-code branch config."""
        branch_config = self.branch_configs[0] if self.branch_configs else BASE_MODEL_CONFIG
        tree = TokenTree(self._model.runner, 2 * _MAX_PREFIX_TOKENS, NoPreemption())
        node = tree.get_branch_root(branch_config).get_child(0)
        tree.expand_nodes([node])
        return tree.compute_mean_hidden_state(node, 1).cpu()

    def _load_tensors(self, file_name: str) -> dict[str, Tensor]:
        """Return the tensors in `file_name`, or `{}` if the manifest does not list that file."""
        return load(self._read_file(file_name)) if file_name in self.manifest.files else {}

    def _read_file(self, file_name: str) -> bytes:
        return (self.pack.directory / file_name).read_bytes()

    @contextlib.contextmanager
    def _translate_load_errors(self, file_name: str) -> Iterator[None]:
        """Convert a failure to load `file_name` into a `PackError`, unless memory ran out."""
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except _CORRUPT_FILE_ERRORS as error:
            reason = f"{file_name} does not match its manifest"
            raise self.pack.create_corruption_error(reason) from error
