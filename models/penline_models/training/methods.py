"""Maps each tuning method's name to its `TuningModule`."""

from penline_models.training import prefix_tuning, weight_tuning
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.weight_tuning import TuningModule

_WEIGHT_TUNING_CLASSES = {
    "lora": weight_tuning.Lora,
    "bitfit": weight_tuning.BitFit,
    "full": weight_tuning.FullFinetuning,
    "none": TuningModule,
}
_PREFIX_TUNING_CLASSES = {
    "prefix": prefix_tuning.PrefixTuning,
    "prompt": prefix_tuning.PromptTuning,
    "autoprompt": prefix_tuning.AutoPrompt,
}


def create_tuning_module(
    method: str, trainable_model: TrainableModel, code_names: list[str]
) -> TuningModule:
    tuning_module: TuningModule
    if method in _PREFIX_TUNING_CLASSES:
        tuning_module = _PREFIX_TUNING_CLASSES[method](trainable_model, code_names)
    else:
        tuning_module = _WEIGHT_TUNING_CLASSES[method](trainable_model)
    return tuning_module.to(trainable_model.device)
