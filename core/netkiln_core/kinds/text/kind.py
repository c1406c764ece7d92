"""Plans a model that reads one column of text."""

from netkiln.protocol.manifests import InputForm
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.kind import COLUMN_KEYS, TOKEN_KEYS, Kind, TrainingRequest, bad_spec
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.task_rules import CLASSIFY, REGRESS


class TextKind(Kind):
    name = "text"
    title = "a text column"
    tasks = (CLASSIFY, REGRESS)
    networks = ("gru", "lstm", "rnn")
    spec_keys = COLUMN_KEYS | TOKEN_KEYS | {"ensemble"}
    own_network_keys = frozenset({"naive_bayes"})
    inherited_keys = TOKEN_KEYS
    graph_names = frozenset({"tokens", "probabilities", "values"})

    def claims(self, request: TrainingRequest) -> bool:
        spec = request.spec
        if not request.data.is_document:
            return False
        if isinstance(spec.network, Rnn) or spec.tokens:
            return True
        return not spec.network and request.table.has_one_text_input

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        return request.table.spec_with_task().replace(inputs=(request.table.text_input(),))

    def check_spec(self, spec: TrainingSpec) -> None:
        if isinstance(spec.network, Rnn) and spec.network.naive_bayes and spec.task != "classify":
            raise bad_spec("spec.network.naive_bayes is for classify. Leave it out.")

    def input_form(self, manifest: Manifest) -> InputForm:
        return InputForm.TEXTS

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.text.pipeline import TextPipeline

        return TextPipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return manifest.task in ("classify", "regress") and manifest.HasField("vocabulary")

    def upgrade_format_2(self, manifest: Manifest) -> None:
        """Every classifier of texts had naive Bayes then, which a job that starts from one needs to know."""
        network = manifest.spec.network
        if manifest.classes and (name := network.WhichOneof("kind")) in self.networks:
            getattr(network, name).naive_bayes = True
