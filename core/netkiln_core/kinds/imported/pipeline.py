"""An imported model takes tensors and gives tensors. Nothing is known of what they mean."""

from collections.abc import Collection, Sequence

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array, shape_fits
from netkiln.v1.jobs_pb2 import JobResult
from netkiln.v1.predictions_pb2 import PredictResponse, Tensor
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.selection import Selection
from netkiln_core.kinds.base.answers import Answers, OutputColumns, list_column
from netkiln_core.kinds.base.inputs import Options
from netkiln_core.kinds.base.tensor_pipeline import TensorPipeline
from netkiln_core.runtime.wire import Encode, field_start, tensor_encoder
from netkiln_core.scoring.metrics import label_result


class TensorAnswers(Answers):
    """All of the graph's outputs, as they are."""

    reports_bad_rows = False

    def encoder(self, head: bytes) -> Encode:
        infos = self.manifest.outputs

        def before_elements(position: int, output: Array, size_bytes: int) -> bytes:
            tensor = Tensor(name=infos[position].name, datatype=infos[position].datatype, shape=output.shape)
            fields = tensor.SerializeToString() + field_start(Tensor.DATA_FIELD_NUMBER, size_bytes)
            return field_start(PredictResponse.TENSORS_FIELD_NUMBER, len(fields) + size_bytes) + fields

        return tensor_encoder(head, [(position, info.datatype) for position, info in enumerate(infos)], before_elements)

    def columns(self, outputs: Sequence[Array]) -> OutputColumns:
        names = ["prediction", *(info.name for info in self.manifest.outputs[1:])]
        return {name: list_column(output) for name, output in zip(names, outputs, strict=True)}


class ImportedPipeline(TensorPipeline):
    takes_gaps = True

    def tensor_options(self, input_count: int, wanted_outputs: Collection[str], top: int) -> Options:
        return Options(strict=True)  # An output called embedding is one of the graph's own.

    def answers(self, options: Options) -> Answers:
        return TensorAnswers(self.manifest)

    def check_selection(self, selection: Selection) -> None:
        if len(self.manifest.inputs) > 1 or selection.has_files:
            raise InvalidInput("WRONG_INPUTS", "An imported model is scored on one array, so it must have one input.")
        [info] = self.manifest.inputs
        row_shape = selection.part.row_shape[:]
        if not info.any_shape and not shape_fits(info.shape[1:], row_shape):
            raise InvalidInput(
                "WRONG_SHAPE", f"{selection} has rows of shape {row_shape}, but the model takes {info.shape}."
            )
        super().check_selection(selection)

    def score_labels(self, outputs: Array, labels: Labels) -> JobResult:
        """The first output is taken as a score for each class. Classes that have no names are 0, 1, 2 and so on."""
        classes = self.manifest.classes[:] or [str(number) for number in range(outputs.shape[1])]
        if outputs.shape[1] != len(classes) or len(classes) < 2:
            raise InvalidInput(
                "NOT_A_CLASSIFIER", f"The first output of {self.version.name} is not a score for each class."
            )
        result = label_result(outputs.astype(float), labels, classes)
        del result.metrics["log_loss"], result.metrics["baseline_log_loss"]  # Its scores need not be probabilities.
        return result
