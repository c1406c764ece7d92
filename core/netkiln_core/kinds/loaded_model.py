"""A version's pipeline with its onnxruntime sessions, as serving, jobs and the check of a bundle all load it."""

from collections.abc import Callable, Mapping, Sequence

from netkiln.protocol.tensors import Array
from netkiln.protocol.version_files import DECODER_FILE
from netkiln_core.kinds.base.pipeline import Version
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.runtime.graph_cost import cost_varies
from netkiln_core.runtime.sessions import Device, Session, has_cuda, place, with_embedding
from netkiln_core.runtime.stepping import Stepper


class LoadedModel:
    def __init__(
        self,
        version: Version,
        graph: bytes,
        *,
        device: Device = "cpu",
        threads: int | None = None,
        trial_rows: Sequence[int] = (1,),
        embeds: bool = False,
        run_bytes: int | None = None,
        max_step_s: float | None = None,
    ) -> None:
        """With the device `auto`, each graph goes where batches of `trial_rows` run fastest.

        If it `embeds`, its session can give embeddings too. `run_bytes` limits the memory of each graph's runs, and
        `max_step_s` the time of one step of writing.
        """

        def placed(content: bytes, examples: Callable[[int], Mapping[str, Array]]) -> Session:
            trials = [examples(rows) for rows in trial_rows] if device == "auto" and has_cuda() else []
            return place(content, device, trials, threads, run_bytes)

        self.manifest = version.manifest
        self.pipeline = pipeline_of(version)
        self.pipeline.preload()
        self.writer = self.pipeline.writer
        if self.writer:
            self.writer.preload()
        self.continues_prompts = bool(self.writer and not self.writer.has_encoder)
        """Whether its one graph is only ever run step by step, by its writer."""
        self._examples = self.writer.step_example if self.writer and self.continues_prompts else self.pipeline.examples
        if embeds and self.manifest.embedding_size and not self.continues_prompts:
            graph = with_embedding(graph)
        self.session = placed(graph, self._examples)
        self._step_session = self.session
        step_graph = graph
        if self.writer and self.writer.has_encoder:
            step_graph = version.read(DECODER_FILE)
            self._step_session = placed(step_graph, self.writer.step_example)
        # A time limit costs more than a usual step does, so only a graph that could run for ever gets one.
        if self.writer and max_step_s and cost_varies(step_graph):
            self._step_session.max_run_s = max_step_s
        self.sessions = {self.session, self._step_session}

    def new_stepper(self) -> Stepper:
        """For a model that writes. Each stepper holds the state of one batch of streams."""
        assert self.writer
        return self.writer.stepper(self._step_session)

    def try_out(self, rows: int) -> list[Array]:
        """Runs each graph once on made-up rows, which also warms it up. Gives the main graph's outputs."""
        if self.writer:
            self._step_session.run(self.writer.step_example(rows))
        return self.session.run(self._examples(rows))
