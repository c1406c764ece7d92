"""What a spec leaves open for a classifier of images."""

from netkiln.specs import Augmentation, Cnn, Layer, Mlp, Perceptron, TrainingSpec
from netkiln_core.sizing.costs import cost
from netkiln_workers.recipes.cnn_sizes import default_channels
from netkiln_workers.recipes.images.image_sets import ImageSet
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device
from netkiln_workers.training.ramps import interpolated, ramp

# The hardest data gets so many times the usual budget of arithmetic.
_MOST_BUDGETS = 4.8


def hardness_of(neighbour_error: float, rows: int) -> float:
    """From 0 to 1: how much the data gains from a larger network and more work, rather than from augmentation.

    It takes both classes that raw pixels do not tell apart, and enough rows to fill the larger network.
    """
    return ramp(neighbour_error, 0.1, 0.2) * ramp(rows, 2000, 10_000)


def resolved(spec: TrainingSpec, image_set: ImageSet, device: Device) -> TrainingSpec:
    rows, shape = len(image_set.images), image_set.images.shape[1:]
    shortest_side = min(shape[1:])
    hardness = hardness_of(image_set.neighbour_error, rows)
    network = spec.network or (Cnn() if shortest_side >= 4 else Mlp())
    assert isinstance(network, Mlp | Perceptron | Cnn)
    if isinstance(network, Mlp):
        network = network.with_defaults(hidden=(512, 256), dropout=0.0)
    elif isinstance(network, Cnn) and not (network.layers or network.channels):
        network = _sized(network, shortest_side, hardness, spec.effort or 1, device)
    # On a handful of pixels, a warp only blurs.
    can_warp = shortest_side >= 8 and not isinstance(network, Perceptron)
    augmentation = _with_warps(spec.augmentation or Augmentation(), hardness, can_warp)
    spec = spec.replace(network=network, augmentation=augmentation)
    spec = spec.with_defaults(label_smoothing=0.0 if spec.loss == "squared_error" else 0.1, standardise=True)
    multiplications = cost(network, shape, len(image_set.labels.classes)).multiplications
    return with_schedule(
        spec,
        rows,
        multiplications / interpolated(1, _MOST_BUDGETS, hardness),
        device,
        epochs=(5, 30),
        adam_rate=_adam_rate(network),
        adam_decay=interpolated(0.05, 0.15, hardness),
    )


def _with_warps(augmentation: Augmentation, hardness: float, can_warp: bool) -> Augmentation:
    """Hard images lose by the blur of rotating and scaling, so those fade out and only shifts remain."""
    if not can_warp:
        return augmentation.with_defaults(rotate_degrees=0.0, scale=0.0, shift=0.0)
    return augmentation.with_defaults(
        rotate_degrees=float(round(10 * (1 - hardness))),
        scale=round(0.1 * (1 - hardness), 2),
        shift=interpolated(0.07, 0.05, hardness),
    )


def _adam_rate(network: Mlp | Perceptron | Cnn) -> float:
    """Batch norm allows a higher rate. Every stage of a CNN has it, but a list of layers may not."""
    if not isinstance(network, Cnn):
        return 2e-3
    if not network.layers:
        return 1e-2
    return 5e-3 if any(layer.type in ("batch_norm", "residual") for layer in network.layers) else 2e-3


def _sized(network: Cnn, shortest_side: int, hardness: float, effort: float, device: Device) -> Cnn:
    """The usual stages start with a stride, which is quick but loses texture. Hard images get layers without one."""
    has_high_effort = effort >= 4
    channels = default_channels(shortest_side, device, wideness=1 if has_high_effort else hardness)
    sets_other_keys = bool(network.model_fields_set - {"kind"})
    if hardness < 0.5 or shortest_side < 16 or sets_other_keys:
        return network.replace(channels=channels)
    layers: list[Layer] = []
    for stage, size in enumerate(channels):
        layers += [Layer(type="convolution", size=size), Layer(type="max_pool"), Layer(type="batch_norm")]
        is_last = stage == len(channels) - 1
        if stage > 0 and (has_high_effort or not is_last):
            layers += [Layer(type="convolution", size=size), Layer(type="batch_norm")]
    return Cnn(layers=tuple(layers), dropout=0.2)
