"""Plans a model that writes a text for each text or media file, or that classifies media files as sequences."""

from typing import Any

from netkiln.files.splits import TRAINING, choose_media_part
from netkiln.protocol.manifests import InputForm
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.job_data import DescribedData
from netkiln_core.kinds.base.kind import COLUMN_KEYS, RECURRENT_NETWORKS, TOKEN_KEYS, Kind, TrainingRequest, bad_spec
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.task_rules import CLASSIFY, TaskRules
from netkiln_core.kinds.sequences.media_plans import plan_media, refuse_labels_file

_TRANSDUCE = TaskRules("transduce", "the target holds text", losses=("cross_entropy",), takes_label_smoothing=True)


class SequencesKind(Kind):
    name = "sequences"
    title = "transduce or media files"
    tasks = (_TRANSDUCE, CLASSIFY)
    networks = RECURRENT_NETWORKS
    spec_keys = COLUMN_KEYS | TOKEN_KEYS | {"ensemble"}
    inherited_keys = TOKEN_KEYS
    graph_names = frozenset({"source", "tokens", "state", "memory", "probabilities", "log_probabilities", "next_state"})

    def claims(self, request: TrainingRequest) -> bool:
        data, spec = request.data, request.spec
        if not data.is_document:
            part = data.first_part
            has_table_of_files = bool(data.dataset.tables) and (bool(part.columns) or _wants_table(spec))
            return part.element_type == "audio" or has_table_of_files
        if spec.task:
            return spec.task == "transduce"
        return request.table.has_one_text_input and request.table.target.role == "text"

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        data, spec = request.data, request.spec
        if not data.is_document:
            part = choose_media_part(data.dataset, data.split, TRAINING, _wants_table(spec))
            return plan_media(data.dataset.name, part, spec)
        table = request.table
        if not spec.target and len(table.columns) == 2:
            _, second_column = table.columns
            table = TrainingRequest(data, spec.replace(target=(second_column,))).table
        if len(table.spec.target) > 1:
            raise bad_spec("transduce writes one column of text, so it takes one target.")
        return table.spec.replace(task="transduce", inputs=(table.text_input(),))

    def spec_keys_for(self, data: DescribedData) -> frozenset[str]:
        return self.spec_keys | {"image_shape"} if data.is_folder else self.spec_keys

    def check_spec(self, spec: TrainingSpec) -> None:
        if spec.ensemble and spec.task == "transduce":
            raise bad_spec("spec.ensemble is not for transduce. Leave it out.")

    def check_training(self, request: TrainingRequest, planned: TrainingSpec) -> None:
        if request.data.is_folder:
            refuse_labels_file(request.data)
        else:
            super().check_training(request, planned)

    def can_continue(self, earlier: Manifest, data: DescribedData) -> bool:
        reads_media = bool(earlier.medium)
        return reads_media != data.is_document

    def inherited(self, earlier: Manifest, data: DescribedData) -> dict[str, Any]:
        values = super().inherited(earlier, data)
        if earlier.medium in ("image", "audio"):  # Only texts and videos are cut to a window.
            del values["window"]
        return values

    def roles_left_out_quietly(self, manifest: Manifest) -> set[str]:
        return {"id", "media"} if manifest.medium else {"id"}

    def input_form(self, manifest: Manifest) -> InputForm:
        return InputForm.MEDIA if manifest.medium else InputForm.TEXTS

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.sequences.pipeline import MediaPipeline, TextToTextPipeline

        return MediaPipeline(version) if version.manifest.medium else TextToTextPipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return manifest.task == "transduce" or bool(manifest.medium)


def _wants_table(spec: TrainingSpec) -> bool:
    """Whether to learn from a table that names the files, where the data has class folders too."""
    return bool(spec.target) or spec.task == "transduce"
