"""The dashboard, in Chromium against a real server."""

import json
import re
import subprocess
import threading
from base64 import b64decode
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from tests.support.graphs import adder, install
from tests.support.processes import Server, program
from tests.support.samples import QUICK, csv_text, customers, digits, npy, picture, story

ADMIN = "an-admin-key-of-some-length"
MARKUP = "<img src=x onerror=alert(1)>'\""
# In hundredths of the pad's side.
STROKES = {
    "0": [[(50 + 22 * np.sin(turn), 50 - 36 * np.cos(turn)) for turn in np.linspace(0, 2 * np.pi, 14)]],
    "3": [[(30, 20), (50, 13), (68, 26), (48, 48), (70, 62), (66, 80), (48, 87), (30, 80)]],
    "7": [[(26, 16), (72, 16), (42, 86)], [(32, 52), (74, 52)]],
}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    # Chromium itself resolves the name, as it would after a DNS rebinding.
    rules = "--host-resolver-rules=MAP rebound.test 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[rules, "--no-proxy-server"])


@pytest.fixture
def page(browser, express):
    with browser.new_context(base_url=f"http://{express.http_address}") as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
    assert errors == []


@pytest.fixture
def kiln(express):
    with express.client() as kiln:
        yield kiln


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, name, content, what=""):
    page.get_by_label(f"Choose or drop {what}").set_input_files(
        {"name": name, "mimeType": "text/plain", "buffer": content}
    )


def draw(page, strokes):
    page.locator(".pad").scroll_into_view_if_needed()
    box = page.locator(".pad").bounding_box()
    for stroke in strokes:
        for index, (x, y) in enumerate(stroke):
            page.mouse.move(box["x"] + box["width"] * x / 100, box["y"] + box["height"] * y / 100)
            if not index:
                page.mouse.down()
        page.mouse.up()


def test_drawn_digits_are_recognised_and_counted(page):
    page.goto("/#/model/digits:1")
    requests = card(page, "Live traffic").locator("dd")
    before = int(requests.first.inner_text().replace(",", ""))
    for digit, strokes in STROKES.items():
        press(page, "Clear")
        draw(page, strokes)
        expect(page.locator(".verdict")).to_have_text(digit)
    choose(page, "four.png", picture(digits()[2][digits()[3] == 4][0]))
    expect(page.locator(".verdict")).to_have_text("4")
    expect(requests.first).to_have_text(re.compile(f"^({before + 4:,}|{before + 5:,})$"))  # The 7 has two strokes.
    expect(requests.nth(1)).to_contain_text("ms")

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_insides_agree_with_the_exported_graph(page, kiln, tmp_path):
    cnn = {"kind": "cnn", "channels": [4]}
    model = kiln.train(digits()[0], labels=digits()[1], name="weak", network=cnn, epochs=1).wait()
    page.goto("/#/model/weak")
    expect(card(page, "First-layer filters").locator("img")).to_have_count(4)
    expect(card(page, "Layers").locator("tbody tr").filter(has_text="Conv")).to_contain_text("4 × 1 × 5 × 5")
    wrong = sum(one.rows - one.confusion.get(one.label, 0) for one in model.record.manifest.per_class)
    assert sum(int(text or 0) for text in page.locator(".matrix .wrong").all_inner_texts()) == wrong > 0
    expect(card(page, "Worst mistakes").locator("img")).to_have_count(min(wrong, 24))

    def pixels(title):
        return b64decode(card(page, title).locator("img").first.get_attribute("src").partition(",")[2])

    model.export(tmp_path / "weak.onnx")
    [weights] = [one for one in onnx.load(tmp_path / "weak.onnx").graph.initializer if one.dims == [4, 1, 5, 5]]
    shown = np.array(Image.open(BytesIO(pixels("First-layer filters"))))
    assert np.corrcoef(shown.ravel(), onnx.numpy_helper.to_array(weights)[0].ravel())[0, 1] > 0.999
    [label] = model.predict(np.array(Image.open(BytesIO(pixels("Worst mistakes"))))[None]).labels
    expect(card(page, "Worst mistakes").locator("figcaption").first).to_contain_text(f"taken for {label}")


def test_a_table_goes_from_upload_to_an_answer_and_its_markup_stays_text(page, capsys):
    rows = [{f"{MARKUP}age": one["age"], "left": MARKUP if one["age"] < 40 else "no"} for one in customers()]
    page.goto("/#/new")
    choose(page, f"{MARKUP}.csv", csv_text(rows).encode())
    expect(page.get_by_role("cell", name=f"{MARKUP}age")).to_be_visible()
    page.get_by_label("Target").select_option("left")
    page.get_by_label("Model name").fill(MARKUP)
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("<img")
    page.get_by_label("Model name").fill("leavers")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("leavers:1 succeeded")
    expect(card(page, "Validation accuracy").locator("polyline")).to_have_count(1)
    expect(card(page, "Resolved spec")).to_contain_text("learning_rate")

    page.get_by_role("link", name="Try the model").press("Enter")
    page.get_by_label(f"{MARKUP}age").fill("20")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text(MARKUP)
    expect(page.locator(".matrix")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    exec(page.get_by_label("Python").inner_text(), {})
    assert "onerror" in capsys.readouterr().out
    sent = subprocess.check_output(["sh", "-c", "grpcurl() { cat; }\n" + page.get_by_label("grpcurl").inner_text()])
    assert json.loads(sent) == {"model": "leavers:1", "rows": [{f"{MARKUP}age": 20}]}

    page.get_by_label(f"{MARKUP}age").fill("9000")
    page.keyboard.press("Enter")
    expect(page.locator(".warning")).to_contain_text(f"A number in {MARKUP + 'age'!r} is far outside")
    assert page.locator("main img").count() == 0


def test_text_streams_until_it_is_stopped(page, kiln, tmp_path):
    (tmp_path / "story.txt").write_text(story(200))
    model = kiln.train(tmp_path / "story.txt", name="teller", network={"kind": "gru", "hidden": 16}, epochs=1).wait()
    page.goto("/#/model/teller")
    page.get_by_label("Prompt").fill(MARKUP)
    page.get_by_label("Temperature").fill("0")
    press(page, "Generate")
    expect(page.locator(".generated")).to_have_text(MARKUP + model.generate(MARKUP, temperature=0))
    page.get_by_label("Most tokens").fill("100000")
    press(page, "Generate")
    press(page, "Stop")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    assert len(page.locator(".generated").inner_text()) < 100_000 and page.locator("main img").count() == 0


def test_jobs_are_watched_cancelled_and_compared(page, kiln):
    def start(**spec):
        return kiln.train(digits()[0], labels=digits()[1], name="watched", **QUICK | spec)

    endless = start(epochs=5000)
    page.goto(f"/#/job/{endless.id}")
    expect(page.get_by_text("time left")).to_be_visible()
    expect(card(page, "Training loss").locator("polyline")).to_have_attribute("points", re.compile(" "))
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("cancelled")
    ruined = start(learning_rate=1e9, epochs=3)
    page.goto(f"/#/job/{ruined.id}")
    expect(page.get_by_role("alert")).to_contain_text("DIVERGED")

    page.get_by_role("link", name="Jobs").click()
    for job in (endless, ruined):
        page.get_by_label(f"Compare {job.id}").press("Space")
    press(page, "Compare")
    expect(card(page, "Training loss").locator("polyline")).to_have_count(2)
    expect(card(page, "What differs")).to_contain_text("learning_rate")
    page.goto("/#/job/job-0")
    expect(page.get_by_role("alert")).to_contain_text("job-0")


def test_images_are_trained_on_with_a_file_of_labels(page):
    page.goto("/#/new")
    choose(page, "few digits.npy", npy(digits()[2]))
    expect(card(page, "Preview").locator("img")).to_have_count(8)
    choose(page, "labels.npy", npy(digits()[3]), "a file of labels")
    page.get_by_label("Epochs").fill("1")
    press(page, "Train")
    expect(page.locator("h1")).to_have_text("few-digits:1 succeeded")


def test_a_sweep_has_its_leaderboard(page, kiln):
    job = kiln.sweep(digits()[0], labels=digits()[1], name="swept", trials=3, **QUICK)
    page.goto(f"/#/job/{job.id}")
    trials = card(page, "Leaderboard").get_by_role("link")
    expect(trials).to_have_text([f"Trial {trial.number}" for trial in job.finish().trials])
    expect(card(page, "Leaderboard")).to_contain_text("log loss")
    trials.first.click()
    expect(page.get_by_role("link", name=job.id)).to_be_visible()


def test_imported_versions_are_tried_and_promoted(page, kiln, tmp_path):
    for amount in (1, 2):
        install(kiln, tmp_path, "shifter", adder(amount))
    page.goto("/#/models")
    page.get_by_role("link", name="shifter", exact=True).click()
    press(page, "Promote version 2")
    expect(page.locator("h1")).to_have_text("shifter:2 default")
    page.get_by_label("as JSON").fill("[[1, 2, 3, 4]]")
    press(page, "Predict")
    expect(page.locator(".answer pre")).to_have_text("3 4 5 6")
    page.get_by_label("Alias for").fill("production")
    press(page, "Set alias")
    expect(page.locator("h1")).to_contain_text("production")
    press(page, "Roll back default")
    expect(page.locator("h1")).to_have_text("shifter:1 default")
    assert kiln.model("shifter@production").version == 2


def test_another_site_can_neither_read_nor_change_anything(page, express, kiln, tmp_path):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    install(kiln, tmp_path, "kept", adder(1))
    delete = """async ([url, mode]) =>
        (await fetch(url, {method: "POST", mode, body: '{"model": "kept"}'}).catch(() => null))?.status"""
    path, ours = "/netkiln.v1.Models/Delete", f"http://{express.http_address}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, args=[0.02], daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        with page.expect_response(ours + path) as refusal:
            page.evaluate(delete, [ours + path, "no-cors"])
        assert refusal.value.status == 403 and page.evaluate(delete, [ours + path, "cors"]) is None
        other.shutdown()

    assert page.goto(ours.replace("127.0.0.1", "rebound.test")).status == 403
    assert page.evaluate(delete, [path, "cors"]) == 403 and kiln.model("kept").version == 1
    assert "frame-ancestors 'none'" in page.goto("/").headers["content-security-policy"]
    assert page.evaluate(delete, [path, "cors"]) == 200


def test_bad_calls_are_refused_and_only_uploads_may_be_large(page, express):
    def post(method, body):
        connection = HTTPConnection(express.http_address)
        connection.request("POST", f"/netkiln.v1.{method}", body)
        with closing(connection):
            return json.load(connection.getresponse())

    for body in ("[", '{"nmae": 1}', '{"page_size": "many"}', '{"name": []}'):
        assert post("Models/List", body)["reason"] == "BAD_MESSAGE"
    assert post("Predictions/Generate", '{"model": "digits"}')["reason"] == "WRONG_TASK"
    stored = post('Datasets/Upload?request={"unread":true}', bytes(MAX_MESSAGE_BYTES + 1))
    assert (
        stored["size_bytes"] == MAX_MESSAGE_BYTES + 1
        and post("Datasets/Delete", json.dumps({"id": stored["id"]})) == {}
    )
    assert page.request.get("/static/..%2Fapp.py").status == 404


def test_a_key_is_asked_for_and_its_scope_holds(page, tmp_path):
    def enter(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    with Server(tmp_path, "serve", bootstrap_key=ADMIN) as server, server.client(api_key=ADMIN) as kiln:
        page.goto(f"http://{server.http_address}")
        enter("wrong")
        expect(page.get_by_role("alert")).to_have_text("That key is not valid.")
        enter(kiln.create_key("asker", "predict").secret)
        expect(page.get_by_role("alert")).to_contain_text("scope train")
        page.get_by_role("link", name="Models").click()
        expect(page.get_by_text("No models yet")).to_be_visible()
        press(page, "Forget key")
        enter(ADMIN)
        page.get_by_role("link", name="Jobs").click()
        expect(page.get_by_text("No jobs yet")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
