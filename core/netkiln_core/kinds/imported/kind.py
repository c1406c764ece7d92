"""The kind of every model that came as an ONNX file. No training job is of this kind."""

from netkiln.protocol.manifests import InputForm
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.kind import Kind, TrainingRequest
from netkiln_core.kinds.base.pipeline import Pipeline, Version


class ImportedKind(Kind):
    name = "imported"
    title = "an imported model"
    tasks = ()
    networks = ()
    spec_keys = frozenset()

    def claims(self, request: TrainingRequest) -> bool:
        return False

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        raise AssertionError("This kind claims no job.")

    def input_form(self, manifest: Manifest) -> InputForm:
        return InputForm.TENSORS

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.imported.pipeline import ImportedPipeline

        return ImportedPipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return not manifest.task


IMPORTED = ImportedKind()
