"""Plans a language model, which learns from a plain text."""

from netkiln.errors import InvalidInput
from netkiln.protocol.manifests import InputForm
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.kind import RECURRENT_NETWORKS, TOKEN_KEYS, Kind, TrainingRequest, bad_spec
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.task_rules import TaskRules

MIN_CORPUS_CHARACTERS = 20


class LanguageKind(Kind):
    name = "language"
    title = "generate"
    tasks = (TaskRules("generate", "the file is text and not a table", losses=("cross_entropy",)),)
    networks = RECURRENT_NETWORKS
    spec_keys = TOKEN_KEYS
    column_keys = ()
    inherited_keys = TOKEN_KEYS
    graph_names = frozenset({"tokens", "state", "log_probabilities", "next_state"})

    def claims(self, request: TrainingRequest) -> bool:
        if not request.data.is_document:
            return False
        return request.spec.task == "generate" if request.spec.task else not request.seems_a_table

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        dataset, characters = request.data.dataset, request.data.first_part.characters
        if characters < MIN_CORPUS_CHARACTERS:
            found = f"has {characters} characters" if dataset.format == "text" else "is not plain text"
            raise InvalidInput(
                "CORPUS_TOO_SHORT",
                f"{dataset.name} {found}. To learn a style takes {MIN_CORPUS_CHARACTERS} at the least.",
            )
        return request.spec.with_defaults(task="generate")

    def suggestion(self, request: TrainingRequest, refusal: InvalidInput) -> str:
        if request.spec.task or request.spec.target:
            return ""
        if refusal.reason == "BAD_TABLE":
            return "If it is a text to learn to write, set task to generate."
        if refusal.reason == "NO_TARGET":
            return "To learn to write such text instead, set task to generate."
        return ""

    def check_spec(self, spec: TrainingSpec) -> None:
        if isinstance(spec.network, Rnn) and spec.network.bidirectional:
            raise bad_spec(
                "spec.network.bidirectional would let a model read the text it should predict. Leave it out."
            )

    def input_form(self, manifest: Manifest) -> InputForm:
        return InputForm.PROMPT

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.language.pipeline import LanguagePipeline

        return LanguagePipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return manifest.task == "generate"
