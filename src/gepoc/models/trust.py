"""Which networks may be built from settings that someone else wrote."""

import re

import torchvision

from gepoc.config.training import ModelSettings
from gepoc.errors import GepocError
from gepoc.models.backbones import TIMM_TARGET, small_cnn

# They only shape layers. Others, such as timm's `checkpoint_path` and `pretrained_cfg` or
# torchvision's `pretrained`, read files or download, and any release may add more of that kind.
PLAIN_ARGUMENTS = {
    *("size", "widths", "dropout", "pool"),
    *("aux_logits", "transform_input", "init_weights", "image_size", "attention_dropout"),
    *("stochastic_depth_prob", "width_mult", "zero_init_residual", "drop_rate", "drop_path_rate"),
    *("name", "img_size", "dynamic_img_size", "global_pool", "output_stride"),
    *("depth", "depths", "dims", "embed_dim", "num_heads", "mlp_ratio", "patch_size"),
}


def why_untrusted(model: ModelSettings) -> str | None:
    """Nothing that the settings name is imported."""
    if model.target == TIMM_TARGET:
        if not _is_timms_own(model.title):
            return f"{model.title!r}, which is not one of the installed timm's own networks"
    elif model.target not in _builders():
        return f"{model.target!r}, which is no built-in, torchvision or timm network"
    if others := sorted(model.options.keys() - PLAIN_ARGUMENTS):
        return f"arguments for its network that are not known to be harmless: {others}"
    return None


def refuse_untrusted(model: ModelSettings, source: object) -> None:
    if reason := why_untrusted(model):
        raise GepocError(
            f"{source} names {reason}. Building it could run any code. If you trust whoever made "
            "it, add --trust (in Python, trust=True)"
        )


def _builders() -> set[str]:
    """Of torchvision only the classifiers: its detectors download their backbones."""
    names = torchvision.models.list_models(torchvision.models)
    builders = [small_cnn, *map(torchvision.models.get_model_builder, names)]
    homes = {f"{builder.__module__}.{builder.__name__}" for builder in builders}
    return homes | {f"torchvision.models.{name}" for name in names}


def _is_timms_own(name: str) -> bool:
    import timm  # slow to import, and most runs do not need it

    # `is_model` ignores what follows a dot, and a name with a source is read from there.
    return bool(re.fullmatch(r"[\w.-]+", name)) and timm.is_model(name)
