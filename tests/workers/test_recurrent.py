import numpy as np
import pytest
import torch

from netkiln.protocol.names import ModelRef
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.jobs_pb2 import Job
from netkiln_core.runtime.sampling import Sampling
from netkiln_core.runtime.stepping import Stepper, Stream
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_core.sizing.costs import recurrent_cost
from netkiln_workers.networks.language_model import LanguageModel
from netkiln_workers.networks.rnn import RecurrentLayers
from netkiln_workers.recipes.step_export import StepModel
from tests.support.checks import refused
from tests.support.jobs import evaluate, file_of, predict, served, stop_after, submit, train, weights_of, work_on
from tests.support.samples import json_lines, reviews, sales, story

CELLS = pytest.mark.parametrize("cell", ["rnn", "gru", "lstm"])
REF = ModelRef("m")


def run_to_end(stepper, streams):
    found = {stream: [] for stream in streams}
    stepper.read_prompts(streams, float("inf"))
    while live := [stream for stream in streams if stream.position < stream.max_tokens]:
        for stream, tokens, details in stepper.burst(live, lambda some_finished: not some_finished):
            found[stream] += zip(tokens, details, strict=False)
    return list(found.values())


@CELLS
def test_greedy_text_is_pytorchs_alone_and_among_others(store, cell):
    job = train(
        store,
        story().encode(),
        spec={"network": {"kind": cell, "hidden": 32, "layers": 2, "dropout": 0.1}, "epochs": 3},
    )
    manifest, session = served(store, job)
    tokens = Tokens(manifest.vocabulary)
    model = StepModel(LanguageModel(TrainingSpec.parse(manifest.spec).network, len(tokens))).eval()
    model.load_state_dict({name: one for name, one in weights_of(store, job).items() if name != "state"})

    def streams():
        prompts = [tokens.encode(story()[n : n + (1, 5, 200)[n % 3]]) for n in range(64)]
        return [Stream(prompt, Sampling(0 if n < 3 else 1, 0, 1, n), 30 - n % 7, 0) for n, prompt in enumerate(prompts)]

    together = run_to_end(Stepper(session, manifest.state_shape), streams())
    for n, stream in enumerate(streams()[:8]):
        prompt = [*stream.unread.tolist(), stream.last_token]
        [alone] = run_to_end(Stepper(session, manifest.state_shape), [stream])
        drawn = [token for token, _ in alone]
        assert drawn == [token for token, _ in together[n]]
        with torch.no_grad():
            beliefs = model(torch.tensor(prompt + drawn[:-1])[:, None], torch.zeros(*manifest.state_shape))[0][
                -len(drawn) :, 0
            ]
        for run in (alone, together[n]):
            np.testing.assert_allclose([detail[0] for _, detail in run], beliefs[range(len(drawn)), drawn], atol=1e-4)
        assert n >= 3 or drawn == (beliefs[:, 1:].argmax(dim=1) + 1).tolist()


def test_the_state_can_stay_in_onnxruntimes_hands(store):
    """The GPU's way of stepping, on the CPU."""
    manifest, session = served(store, train(store, story().encode(), spec={"epochs": 1}))
    results = []
    for _ in range(2):
        streams = [Stream(np.array([1, 2]), Sampling(1, 0, 1, n), 5 + 9 * n, 0) for n in range(3)]
        results.append(run_to_end(Stepper(session, manifest.state_shape), streams))
        session._binding = session._session.io_binding()
    assert results[0] == results[1]


@pytest.mark.parametrize("tokens", ["characters", "subwords"])
def test_a_language_model_learns_and_is_scored_by_character(store, tokens):
    job = train(store, story().replace("\n", "\r\n").encode(), spec={"tokens": tokens, "epochs": 12})
    assert job.state == Job.SUCCEEDED, job.error
    text = story(700)[len(story()) :]
    result = evaluate(store, "m", text.encode()).result
    least = 100 * np.log(4 * 2 * 3) / len(text)  # The grammar's own entropy.
    assert result.rows == len(text) and 0.9 * least < result.metrics["nats_per_char"] < 1.5 * least
    assert dict(evaluate(store, "m", (text + "Ω").encode()).result.unknown_labels) == (
        {"Ω": 1} if tokens == "characters" else {}
    )


def test_a_corpus_shorter_than_a_window_trains_or_is_named(store):
    assert train(store, b"to be or not to be, that is it", spec={"window": 64, "epochs": 2}).state == Job.SUCCEEDED
    with refused("CORPUS_TOO_SHORT", "5 characters"):
        submit(store, b"to be", spec={})


def test_a_resumed_language_model_keeps_its_state_and_its_best_weights(store):
    spec = {"network": {"kind": "lstm", "hidden": 16, "dropout": 0.2}, "epochs": 3, "device": "cpu"}
    job = submit(store, story().encode(), spec=spec)
    stop_after(store, job, 35)
    assert file_of(store, work_on(store, job)) == file_of(store, train(store, story().encode(), spec=spec))


def test_an_lstm_learns_a_long_dependency_that_a_plain_rnn_cannot(store):
    """Each line's last letter repeats its first, across 30 random ones."""
    chance = np.random.default_rng(0)
    lines = [
        f"{key}{''.join(chance.choice(list('abcd'), 30))}={key.lower()}\n" for key in chance.choice(list("XY"), 1700)
    ]

    def accuracy(cell, seed):
        spec = {
            "seed": seed,
            "network": {"kind": cell, "hidden": 48, "dropout": 0},
            "window": 68,
            "epochs": 25,
            "batch_size": 16,
            "precision": "fp32",
        }
        manifest, session = served(store, train(store, "".join(lines[:1500]).encode(), spec={**spec, "patience": 0}))
        tokens = np.stack([Tokens(manifest.vocabulary).encode("\n" + line[:-1]) for line in lines[1500:]], axis=1)
        beliefs = session.run(
            {"tokens": tokens[:-1], "state": np.zeros(manifest.state_shape, "f4").repeat(200, axis=1)}
        )[0]
        return np.mean(beliefs[-1].argmax(axis=1) == tokens[-1])

    assert any(accuracy("lstm", seed) > 0.95 for seed in range(4))  # It comes suddenly, and sooner for some.
    assert accuracy("rnn", 0) < 0.65


@CELLS
def test_padding_never_changes_an_answer(store, cell):
    job = train(
        store, json_lines(reviews()), spec={"target": "mood", "network": {"kind": cell, "layers": 2}, "epochs": 3}
    )
    texts = ["Great", "", "the plot was rather DULL", "film " * 200, "未知 \0"]
    [together] = predict(store, job, text=[*texts, "and " * 100_000])
    for text, row in zip(texts, together, strict=False):
        np.testing.assert_allclose(predict(store, job, text=[text])[0][0], row, atol=1e-5)
    assert together[0, 1] > 0.5 < together[2, 0]
    assert evaluate(store, "m", json_lines(reviews(100, seed=1))).result.metrics["accuracy"] == 1


@CELLS
def test_recurrent_costs_are_pytorchs(cell):
    spec = Rnn(kind=cell, hidden=5, layers=3, bidirectional=True)
    assert recurrent_cost(spec, 7, 1).parameters == sum(
        weights.numel() for weights in RecurrentLayers(spec, 7).parameters()
    )


@pytest.mark.parametrize(
    ("network", "has_naive_bayes"), [(None, True), ("gru", False), ({"kind": "lstm", "naive_bayes": True}, True)]
)
def test_a_named_network_gets_naive_bayes_only_if_it_asks(store, network, has_naive_bayes):
    job = train(
        store, json_lines(reviews(60)), spec={"target": "mood", "inputs": "text", "network": network, "epochs": 1}
    )
    assert ("evidence" in weights_of(store, job)) == has_naive_bayes


def test_text_regression_reports_rows_without_a_target(store):
    job = train(
        store,
        json_lines([*reviews(), {"text": "no stars were given here"}]),
        spec={"target": "stars", "inputs": "text", "epochs": 15},
    )
    assert job.resolved_spec.task == "regress"
    assert any("left out: 401" in event.message for event in store.jobs.events(job.id, 0)[0])
    renamed = [{"STARS": row["stars"], "Text": row["text"]} for row in reviews(100, seed=1)]
    assert evaluate(store, "m", json_lines(renamed)).result.metrics["rmse"] < 0.4


def test_forecasts_for_several_series_with_gaps(store):
    rows = sales(370)
    earlier, later = [row for row in rows if row["day"] < "2023-11"], [row for row in rows if row["day"] >= "2023-11"]
    job = train(store, json_lines(earlier), spec={"target": "sold", "horizon": 3})
    assert (job.resolved_spec.task, job.resolved_spec.series_column) == ("forecast", "shop"), job.error
    alone, whole = (evaluate(store, "m", json_lines(part)).result for part in (later, rows))
    assert alone.rows == whole.rows == len(later) and alone.metrics["rmse"] == pytest.approx(whole.metrics["rmse"])
    assert alone.metrics["rmse"] < alone.metrics["last_value_rmse"] / 5

    values, times, shops = predict(store, job, **{key: [row[key] for row in later] for key in later[0]})
    assert times[0].tolist() == ["2024-01-06", "2024-01-07", "2024-01-08"]
    for shop, forecast in zip(shops, values, strict=True):
        truth = {"small": 1, "large": 1000}[shop] * (3 + np.sin(np.arange(370, 373) * 2 * np.pi / 7))
        np.testing.assert_allclose(forecast[:, 0], truth, rtol=0.1)


def test_nothing_later_than_the_training_rows_shapes_the_weights(store):
    def weights(last):
        rows = [{"t": t, "y": np.sin(t) if t < 190 else last} for t in range(200)]
        return file_of(store, train(store, json_lines(rows), spec={"task": "forecast", "epochs": 2, "patience": 0}))

    assert weights(0) == weights(1000)


def test_monthly_data_with_a_trend_is_forecast_by_the_calendar(store):
    rows = [{"month": f"{2000 + n // 12}-{n % 12 + 1:02}", "y": 1e9 + 10 * n} for n in range(96)]
    job = train(store, json_lines(rows), spec={"target": "y", "horizon": 2})
    values, times, _ = predict(store, job, month=[row["month"] for row in rows], y=[row["y"] for row in rows])
    assert times.tolist() == [["2008-01-01", "2008-02-01"]]
    np.testing.assert_allclose(values[0, :, 0] - 1e9, [960, 970], atol=15)


@pytest.mark.parametrize(
    ("days", "reason", "words"),
    [
        ([1, 2, 2, 3, 4], "REPEATED_TIME", "Rows 2 and 3"),
        ([1, 2], "SERIES_TOO_SHORT", "too few"),
        ([1, 2, 3, 4, 10**7], "IRREGULAR_TIMES", "Resample"),
    ],
)
def test_a_series_that_cannot_be_learnt_is_named(store, days, reason, words):
    job = train(store, json_lines([{"t": day, "y": n / 2} for n, day in enumerate(days)]), spec={"task": "forecast"})
    assert job.error.reason == reason and words in job.error.message


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("data", "spec"),
    [
        (story().encode(), {}),
        (json_lines(reviews()), {"target": "mood"}),
        (json_lines(sales()), {"target": "sold", "horizon": 2}),
    ],
    ids=range(3),
)
def test_each_recurrent_task_trains_as_a_graph(store, data, spec):
    job = train(store, data, spec={**spec, "device": "cuda", "epochs": 5})
    losses = [event.progress.loss for event in store.jobs.events(job.id, 0)[0] if event.progress.metrics]
    assert job.state == Job.SUCCEEDED and losses[-1] < losses[0] / 1.5
