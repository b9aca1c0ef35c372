"""The weights of rating models in format 1 folders, under today's names."""

from torch import Tensor, nn

_LINEAR = ("biases", "places", "blind", "informed", "covariance")
_ADDED = ("blind_variances", "informed_variances", "member_variances", "member_trust")


def upgrade_weights(model: nn.Module, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """A hook of `load_state_dict`. Format 1 had one table for all scales, and no crosses."""
    if (scales := weights.pop(f"{prefix}scale", None)) is None:
        return
    weights[f"{prefix}sizes"] = model.get_buffer("sizes")  # its rating models never gained ids
    for name, row in zip(("mean", "spread", "lowest", "highest"), scales, strict=True):
        weights[f"{prefix}rating_scale.{name}"] = row[:1]
        weights[f"{prefix}criteria_scale.{name}"] = row[1:]
    if f"{prefix}blind" in weights:
        weights |= {f"{prefix}linear.{name}": weights.pop(prefix + name) for name in _LINEAR}
        weights |= {prefix + name: model.get_buffer(name) * 0 for name in _ADDED}
