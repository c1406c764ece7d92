"""Translation, speech to text and captions, through each interface."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job
from netkiln_core.formats.media.audio import MEL_BANDS, log_mel_spectrogram
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from netkiln_workers.networks import transducer
from tests.service.test_inference_protocol import Triton
from tests.support.checks import refused
from tests.support.jobs import evaluate, file_of, served, stop_after, submit, train, weights_of, work_on
from tests.support.processes import Server
from tests.support.samples import NOTES, csv_text, json_lines, phrases, picture, saved, tune, wav, write_files, zipped

SMALL = {"task": "transduce", "network": {"kind": "lstm", "hidden": 48, "embedding": 32}, "learning_rate": 0.01}
TUNES = [*NOTES, *(f"{first} {second}" for first in NOTES for second in NOTES if first != second)]
PAIRS = {"one": "un", "two zero six": "deux zéro six", "six one": "six un"}


def square(place, shade=255):
    return Image.fromarray(np.pad(np.full((4, 4), shade, np.uint8), [(6, 6), (place, 12 - place)]))


def gif(places):
    return saved(square(places[0]).save, "GIF", save_all=True, append_images=list(map(square, places[1:])))


def archive(suffix, rows):
    table = csv_text([{"file": f"media/{n}.{suffix}", "text": text} for n, (_, text) in enumerate(rows)])
    return zipped({"rows.csv": table, **{f"media/{n}.{suffix}": file for n, (file, _) in enumerate(rows)}})


def recordings(seeds):
    return [(wav(tune(notes, seed=seed)), notes) for seed in seeds for notes in TUNES]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    store = Store(Settings(home=tmp_path_factory.mktemp("home")))
    store.database.migrate()
    stills = [(picture(square(n % 4 + 9 * (n % 2), 255 - n)), "right" if n % 2 else "left") for n in range(80)]
    moves = [
        (gif(range(n % 4, 13, 2 + n % 3)[::way]), "right" if way > 0 else "left") for n in range(40) for way in (1, -1)
    ]
    notes = {f"{note}/{n}.wav": wav(tune(note, seed=n)) for note in NOTES for n in range(20)}
    store.trained = {
        name: train(store, data, name=name, spec={**SMALL, "epochs": 12, "batch_size": 16, **spec})
        for name, data, spec in [
            ("french", json_lines(phrases()), {"target": "french"}),
            ("tunes", archive("wav", recordings(range(20))), {}),
            ("stills", archive("png", stills), {}),
            ("moves", archive("gif", moves), {}),
            ("notes", zipped(notes), {"task": None}),
        ]
    }
    assert [job.error.message for job in store.trained.values()] == [""] * 5
    return store


@pytest.fixture(scope="module")
def server(home):
    with Server(home.settings.home) as server:
        yield server


def texts(predictions):
    return [one.text for one in predictions]


def in_pytorch(home, name, front, source):
    """Greedy decoding with the saved weights, reading the whole answer so far at each step."""
    manifest, _ = served(home, home.trained[name])
    network, tokens = TrainingSpec.parse(manifest.spec).network, Tokens(manifest.target_vocabulary)
    encoder, end = transducer.Encoder(front(manifest), network), len(tokens)
    whole = transducer.Transducer(encoder, transducer.Decoder(network, end + 1)).eval()
    whole.load_state_dict(weights_of(home, home.trained[name]))
    written = [end]
    while len(written) == 1 or written[-1] != end:
        scores = whole(transducer.TeacherForcedInputs(torch.tensor(source(manifest))[None], torch.tensor([written])))
        written.append(int(scores[0, -1, 1:].argmax()) + 1)
    return b"".join(tokens.spellings[token] for token in written[1:-1]).decode().strip()


def test_served_text_is_pytorchs_alone_and_among_other_lengths(home, kiln):
    sentences = [*PAIRS, "six six six one two zero one", "zero " * 9, "unheard of", "two", "one one", "two six"]
    clips = [wav(tune(notes, seed=99)) for notes in [*TUNES, "do ré mi ré do mi"]]
    for name, inputs, front, source in [
        (
            "french",
            sentences,
            lambda manifest: transducer.TokenFrontEnd(len(Tokens(manifest.vocabulary)), 32),
            lambda text: lambda manifest: Tokens(manifest.vocabulary).encode_each([text])[0],
        ),
        (
            "tunes",
            clips,
            lambda _: transducer.AudioFrontEnd(MEL_BANDS, 32),
            lambda clip: lambda _: log_mel_spectrogram(clip, 8000, ""),
        ),
    ]:
        expected = [in_pytorch(home, name, front, source(one)) for one in inputs]
        assert [kiln.predict(name, [one])[0].text for one in inputs] == expected
        assert texts(kiln.predict(name, inputs)) == expected
        assert texts(kiln.predict(name, inputs[-6:])) == expected[-6:]
        with ThreadPoolExecutor(10) as pool:
            assert list(pool.map(kiln.generate, [name] * len(inputs), inputs)) == expected


def test_every_interface_translates(server, kiln, tmp_path):
    english, french = list(PAIRS), list(PAIRS.values())
    (lines := tmp_path / "lines.txt").write_text("\n".join(english))
    assert texts(kiln.predict("french", english)) == texts(kiln.predict("french", lines)) == french
    assert texts(kiln.predict("french", [{"english": one} for one in english])) == french
    assert texts(kiln.predict("french", english * 4, beams=4)) == french * 4
    assert kiln.generate("french", english[1], beams=3) == french[1]
    assert "".join(reply.text for reply in kiln.stream("french", english[1])) == french[1]
    assert server.cli("generate", "french", "--prompt", english[1]).stdout == french[1] + "\n"
    for protocol in ("grpc", "http"):
        result = Triton(server, protocol).infer("french", {"text_input": np.array(english, object)})
        assert [text.decode() for text in result.as_numpy("text_output")] == french
    kiln.batch("french", lines, output=tmp_path / "out.jsonl", beams=2).finish()
    assert [json.loads(line)["prediction"] for line in (tmp_path / "out.jsonl").open()] == french


def test_sound_of_any_rate_and_form_is_heard_and_a_bad_clip_is_its_rows_error(server, kiln, tmp_path):
    stereo = np.stack([tune("mi do", 44_100)] * 2, axis=1) * [0.1, 0.2]
    good = [wav(tune("mi do")), wav(stereo, 44_100), wav(tune("mi do", 16_000), 16_000, "FLAC")]
    bad = {"corrupt": b"RIFF....", "silent": wav(np.zeros(4000)), "limit is 30 s": wav(np.tile(tune("do"), 200))}
    found = kiln.predict("tunes", [*good, *bad.values()])
    assert texts(found) == ["mi do"] * 3 + [None] * 3
    assert [cause in one.error for cause, one in zip(bad, found[3:], strict=True)] == [True] * 3
    result = Triton(server, "grpc").infer("tunes", {"audio": np.array(good, object)})
    assert result.as_numpy("text_output").tolist() == [b"mi do"] * 3
    (clip := tmp_path / "a.flac").write_bytes(good[2])
    assert server.cli("generate", "tunes", "--file", clip).stdout == "mi do\n"
    assert "mi do" in server.cli("predict", "tunes", clip).stdout
    with refused("WRONG_INPUTS", "audio"):
        kiln.generate("tunes", "words")
    (data := tmp_path / "clips.zip").write_bytes(zipped({"a.wav": good[0], "b.wav": bad["silent"], "c.flac": good[2]}))
    assert [one.get("text") for one in server.json("predict", "tunes", data)["predictions"]] == ["mi do", None, "mi do"]
    kiln.batch("tunes", data, output=tmp_path / "out.jsonl").finish()
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").open()]
    assert [row.get("prediction") for row in rows] == ["mi do", None, "mi do"] and "silent" in rows[1]["error"]


def test_images_and_videos_are_captioned_and_sounds_classified(kiln):
    assert texts(kiln.predict("stills", [picture(square(2)), picture(square(10), "JPEG")])) == ["left", "right"]
    assert texts(kiln.predict("moves", [gif([1, 4, 7, 10]), gif([12, 10, 8, 6, 4, 2, 0])])) == ["right", "left"]
    assert kiln.predict("notes", [wav(tune(note, seed=99)) for note in NOTES]).labels == list(NOTES)


def test_a_video_may_be_a_folder_of_frames_numbered_without_zeros(home, kiln, tmp_path):
    def frames(folder, places):
        return {f"{folder}/{n}.png": picture(square(place)) for n, place in enumerate(places, 8)}

    files = {**frames("a", [1, 4, 7, 10]), **frames("b", [12, 9, 6, 3, 0])}
    assert texts(kiln.predict("moves", [write_files(tmp_path, files) / "a", tmp_path / "b"])) == ["right", "left"]
    result = evaluate(home, "moves", zipped({"rows.csv": "file,text\na,right\nb,left\n", **files})).result
    assert (result.rows, result.metrics["exact_match"]) == (2, 1)


def test_a_stopped_job_resumes_to_the_same_weights(store):
    data, spec = archive("wav", recordings(range(4))), {**SMALL, "epochs": 3, "batch_size": 8}
    stop_after(store, job := submit(store, data, spec=spec), 6)
    assert file_of(store, work_on(store, job)) == file_of(store, train(store, data, spec=spec))


@pytest.mark.parametrize(("model", "suffix"), [("tunes", "wav"), ("stills", "png")])
def test_a_model_of_media_trains_further_on_its_own_format(home, model, suffix):
    rows = (
        recordings([30, 31]) if suffix == "wav" else [(picture(square(n).resize((20, 20))), "left") for n in range(4)]
    )
    job = train(home, archive(suffix, rows), name=f"more-{model}", spec={"start_from": model, "epochs": 1})
    before, after = served(home, home.trained[model])[0], served(home, job)[0]
    assert (after.medium, after.sample_rate, after.frame) == (before.medium, before.sample_rate, before.frame)


def test_a_files_bytes_are_uploaded_as_that_file(kiln):
    assert kiln.upload(archive("wav", recordings([1]))).parts[0].rows == len(TUNES)


def test_evaluation_counts_a_bad_clip_as_wrong(home):
    result = evaluate(home, "tunes", archive("wav", [*recordings([99]), (wav(np.zeros(900)), "do")])).result
    assert (result.rows, result.bad_rows, result.metrics["exact_match"]) == (10, 1, pytest.approx(0.9))
    assert result.metrics["wer"] == pytest.approx(1 / 16) and "silent" in result.first_error
    assert {"bleu", "chrf", "cer"} <= set(result.metrics)
    assert evaluate(home, "french", json_lines(phrases(50, seed=1))).result.metrics["exact_match"] > 0.9


def test_a_table_that_names_missing_files_is_refused(store):
    table = csv_text([{"file": f"{n}.wav", "text": "do"} for n in range(9)])
    job = train(store, zipped({"rows.csv": table, "0.wav": wav(tune("do"))}), spec=SMALL)
    assert job.state == Job.FAILED and "1.wav" in job.error.message
