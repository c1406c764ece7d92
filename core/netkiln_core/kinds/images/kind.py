"""Plans a classifier of images: from class folders, from arrays, or from a table with a column for each pixel."""

import math
from typing import Any

from netkiln.errors import InvalidInput, quoted_list
from netkiln.files.splits import TRAINING
from netkiln.protocol.manifests import InputForm
from netkiln.specs import Cnn, Mlp, TrainingSpec
from netkiln.specs.presets import presets
from netkiln.v1.datasets_pb2 import Part
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.media.image_arrays import flat_shape
from netkiln_core.kinds.base import format_1
from netkiln_core.kinds.base.class_checks import check_image_labels, check_media_classes, no_media_regression
from netkiln_core.kinds.base.job_data import DescribedData
from netkiln_core.kinds.base.kind import COLUMN_KEYS, Kind, TrainingRequest, bad_spec, check_ensemble_size
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.table_outline import TableOutline
from netkiln_core.kinds.base.task_rules import CLASSIFY
from netkiln_core.sizing.costs import cost


class ImagesKind(Kind):
    name = "images"
    title = "images"
    tasks = (CLASSIFY,)
    networks = ("cnn", "mlp", "perceptron")
    spec_keys = frozenset({"augmentation", "image_shape", "standardise", "ensemble"})
    inherited_keys = frozenset({"standardise"})
    ensemble_methods = ("restarts", "folds", "boosting")

    def claims(self, request: TrainingRequest) -> bool:
        spec = request.spec
        return not request.data.is_document or bool(spec.image_shape) or isinstance(spec.network, Cnn)

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        if request.data.is_document:
            spec = _plan_pixel_columns(request.table)
        else:
            spec = _without_unfit_preset_shape(request.spec, request.data.first_part).with_defaults(task="classify")
        if spec.task == "regress":
            raise no_media_regression()
        return spec

    def spec_keys_for(self, data: DescribedData) -> frozenset[str]:
        return self.spec_keys | COLUMN_KEYS if data.first_part.columns else self.spec_keys

    def check_training(self, request: TrainingRequest, planned: TrainingSpec) -> None:
        if request.data.is_document:
            request.data.check_lone_document()
            return
        selection = request.data.selection(TRAINING)
        shape, classes = selection.image_shape(planned.image_shape), selection.classes
        if len(classes) < 2:
            raise InvalidInput(
                "ONE_CLASS", f"Every row of {selection} has the label {quoted_list(classes)}. A classifier needs two."
            )
        if not (request.spec.task or request.spec.start_from):
            check_image_labels(str(selection), selection.part.rows, classes)
        if isinstance(planned.network, Mlp | Cnn):
            check_ensemble_size(planned, cost(planned.network, shape, len(classes)).parameters)

    def can_continue(self, earlier: Manifest, data: DescribedData) -> bool:
        return not data.is_document or bool(earlier.spec.image_shape)

    def inherited(self, earlier: Manifest, data: DescribedData) -> dict[str, Any]:
        image = earlier.image
        image_shape = f"{image.height}x{image.width}"
        if image.channels in (1, 3):  # A spec can name no other number of channels.
            image_shape += f"x{image.channels}"
        return {**super().inherited(earlier, data), "image_shape": image_shape}

    def input_form(self, manifest: Manifest) -> InputForm:
        return InputForm.IMAGES

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.images.pipeline import ImagePipeline

        return ImagePipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return manifest.HasField("image")

    def upgrade_format_1(self, manifest: Manifest) -> None:
        super().upgrade_format_1(manifest)
        format_1.add_numbers(manifest, manifest.spec.inputs)


def _without_unfit_preset_shape(spec: TrainingSpec, part: Part) -> TrainingSpec:
    """A preset's image_shape is for files, which can be scaled, and for flat rows. Other arrays keep their own size."""
    is_from_preset = spec.preset and spec.image_shape == presets()[spec.preset]["spec"].get("image_shape")
    has_own_shape = part.element_type != "file" and len(part.row_shape) > 1
    return spec.replace(image_shape=None) if is_from_preset and has_own_shape else spec


def _plan_pixel_columns(table: TableOutline) -> TrainingSpec:
    pixels = tuple(column.name for column in table.inputs)
    if table.task_is_guessed:
        check_media_classes(table.file, table.rows, table.target)
    if len(table.spec.target) > 1:
        raise bad_spec("Images have one label each, so they take one target.")
    side = math.isqrt(len(pixels))
    spec = table.spec.with_defaults(task="classify", image_shape=f"{side}x{side}")
    flat_shape(len(pixels), spec.image_shape or "", table.file)  # It refuses a shape that the columns do not fill.
    return spec.replace(inputs=pixels)
