"""The console as a person uses it."""

import ast
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.service.support import (
    adder,
    amount_added,
    model,
    parse_model,
    save_with_external_data,
    server_process,
)

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=alert(1)></script>'\"\\$(echo)`echo`true é😀\n!"


def press(page, name):
    scope = page.get_by_role("dialog") if page.get_by_role("dialog").count() else page
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page, name)
    expect(page.locator("dialog")).to_have_count(0)


def drop(page, files):
    """Files by name, as if from the desktop."""
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) {
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            }
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})


def run_copied_code(page, folder=None, **variables):
    """The outputs that the copied curl and the copied Python both get."""
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    replies = []
    for language, program, parse in [
        ("curl", "sh", json.loads),
        ("Python", sys.executable, ast.literal_eval),
    ]:
        page.get_by_role("radio", name=language).check()
        press(page, "Copy")
        code = page.evaluate("navigator.clipboard.readText()")
        environment = os.environ | {"no_proxy": "*", "NO_PROXY": "*"} | variables
        printed = subprocess.check_output([program, "-c", code], cwd=folder, env=environment)
        replies.append(parse(printed.decode()))
    assert replies[0] == replies[1]
    return replies[0]["outputs"]


def test_a_dropped_model_and_its_side_file_run_and_are_counted(server, visit, tmp_path):
    save_with_external_data(tmp_path / "my model.onnx")
    page = visit(server)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    drop(page, {path.name: path.read_bytes() for path in tmp_path.iterdir()})
    confirm(page, "Upload")
    expect(page.get_by_role("heading", level=1)).to_have_text("my-model")
    signature = page.get_by_role("region", name="Signature")
    expect(signature).to_contain_text("float32 [2]")
    expect(signature).to_contain_text("weights.bin")

    press(page, "Run")
    expect(page.locator(".output pre")).to_have_text("[10.1000, 20.5000]")
    expect(page.get_by_role("group", name="Mean latency")).to_contain_text("95% within")
    expect(page.get_by_role("group", name="cache")).not_to_contain_text("· 0 loaded")
    press(page, "Profile")
    expect(page.get_by_role("region", name="Profile").locator("tbody")).to_contain_text("Add")


def test_errors_are_shown_and_nothing_typed_is_lost(server, visit):
    page = visit(server, "#/models/nothing", refusals={404, 422})
    expect(page.get_by_role("alert")).to_contain_text("there is no model 'nothing'")
    drop(page, {"broken.onnx": b"not a model"})
    press(page, "Upload")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("422 bad_model")
    drop(page, {"broken.onnx": adder(1)})
    confirm(page, "Upload")

    request = page.get_by_role("textbox", name="Request")
    request.fill('{"inputs": {"z": [1]}}')
    request.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("'z'")
    expect(request).to_have_value('{"inputs": {"z": [1]}}')
    expect(page.get_by_role("group", name="Requests")).to_contain_text("1 failed")


def test_names_stay_text_in_the_page_and_in_copied_code(server, visit):
    proto = parse_model("(string[n] x) => (string[n] y) {y = Identity(x)}")
    graph, node = proto.graph, proto.graph.node[0]
    node.name = graph.input[0].name = node.input[0] = MARKUP
    graph.output[0].name = node.output[0] = f"<b>{MARKUP}"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = MARKUP
    server.put("/models/markup", content=proto.SerializeToString()).raise_for_status()
    page = visit(server, "#/models/markup")
    expect(page.get_by_role("region", name="Signature")).to_contain_text(f"<b>{MARKUP}")
    request = page.get_by_role("textbox", name="Request")
    request.fill(request.input_value().replace('"text"', json.dumps(MARKUP)))
    press(page, "Run")
    expect(page.locator(".output pre")).to_have_text(json.dumps([MARKUP], ensure_ascii=False))
    press(page, "Profile")
    expect(page.get_by_role("region", name="Profile")).to_be_visible()
    expect(page.locator("main :is(img, b, script)")).to_have_count(0)
    assert run_copied_code(page)[f"<b>{MARKUP}"]["data"] == [MARKUP]

    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_example_fits_any_signature_and_large_integers_stay_whole(server, visit):
    graph = """(int64[n, 2] a, bool b, float16[1, c, h, w] image, seq(float[m]) s)
        => (int64[n, 2] y, int64[4] sizes, int64 length) <int64 k = {9007199254740992}> {
        y = Add(a, k)
        sizes = Shape(image)
        length = SequenceLength(s)
    }"""
    server.put("/models/mixed", content=model(graph)).raise_for_status()
    page = visit(server, "#/models/mixed")
    press(page, "Run")
    outputs = page.locator(".output pre")
    expect(outputs).to_have_text([f"[[{2**53 + 1}, {2**53 + 1}]]", "[1, 3, 224, 224]", "1"])
    page.get_by_role("spinbutton", name="h", exact=True).fill("2")
    press(page, "Run")
    expect(outputs.nth(1)).to_have_text("[1, 3, 2, 224]")


def test_an_image_gets_its_labels(server, visit, tmp_path):
    graph = "(float[n, 3, 4, 4] x) => (float[n, 3] y) {p = GlobalAveragePool(x) y = Flatten(p)}"
    options = {"image": {}, "output": {"labels": ["red", "green", MARKUP]}}
    parts = {"model": model(graph), "options": json.dumps(options)}
    server.put("/models/colours", files=parts).raise_for_status()
    Image.new("RGB", (9, 9), "blue").save(photo := tmp_path / "-it's $a photo.png")
    page = visit(server, "#/models/colours")
    page.get_by_label("Choose or drop an image").set_input_files(photo)
    press(page, "Run")
    expect(page.locator(".ranking li").first).to_contain_text(MARKUP)
    assert run_copied_code(page, tmp_path)["labels"]["data"][0][0] == MARKUP
    press(page, "Profile")
    expect(page.get_by_role("region", name="Profile")).to_be_visible()


def test_a_sentence_is_tokenised_and_a_cut_is_reported(server, visit):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 7, "b": 8}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    page = visit(server)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    graph = "(int64[n, t] input_ids) => (int64[n, t] y) {y = Identity(input_ids)}"
    drop(page, {"words.onnx": model(graph), "tokenizer.json": tokenizer.to_str().encode()})
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("As JSON").fill('{"text": {"max_length": 3}}')
    confirm(page, "Upload")
    page.get_by_role("textbox", name="Text").fill("b a b a")
    press(page, "Run")
    expect(page.locator(".output pre")).to_have_text("[[8, 7, 8]]")
    expect(page.locator(".result")).to_contain_text("was cut")


def test_rows_and_files_are_requests_too(server, visit, tmp_path):
    graph = "(float[n, 2] x) => (float[n, 2] y) {y = Neg(x)}"
    parts = {"model": model(graph), "options": json.dumps({"columns": ["age", "height"]})}
    server.put("/models/table", files=parts).raise_for_status()
    page = visit(server, "#/models/table")
    expect(page.get_by_role("region", name="Code")).to_contain_text('"height": 0.5')
    press(page, "Run")
    expect(page.locator(".output pre")).to_have_text("[[-0.1000, -0.5000]]")
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    page.get_by_role("radio", name="File").check()
    page.get_by_label("Choose or drop a request").set_input_files(tmp_path / "x.npy")
    press(page, "Run")
    expect(page.locator(".output pre")).to_have_text("[[-1.0000, -2.0000]]")


def test_versions_and_aliases_change_only_when_confirmed(server, visit):
    for amount in (1, 2):
        server.put("/models/m", content=adder(amount))
    server.put("/models/m/aliases/best", json={"version": 1})
    page = visit(server, "#/models/m", refusals={409})
    press(page, "Delete model")
    page.keyboard.press("Enter")  # the focus starts on Cancel
    expect(page.locator("dialog")).to_have_count(0)
    press(page, "Delete version 1")
    press(page, "Delete")
    expect(page.get_by_role("alert")).to_contain_text("best")
    confirm(page, "Cancel")

    press(page, "Alias version 2")
    page.keyboard.type("best")
    expect(page.get_by_role("dialog")).to_contain_text("Moves it from version 1")
    confirm(page, "Set alias")
    assert amount_added(server, "/models/m/versions/best") == 2
    press(page, "Serve version 1")
    confirm(page, "Serve")
    assert amount_added(server, "/models/m") == 1
    for name in ("Delete alias best", "Delete version 2"):
        press(page, name)
        confirm(page, "Delete")
    descriptor = server.get("/models/m").json()
    assert (descriptor["versions"], descriptor["aliases"]) == ([1], {"default": 1})
    press(page, "Delete model")
    confirm(page, "Delete")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert server.get("/models/m").status_code == 404


def test_an_infer_key_runs_models_and_never_appears(visit, tmp_path):
    key = "sesame-123"
    arguments = "--workers=1", "--demo", "--api-key=admin", f"--infer-key={key}"
    with server_process(tmp_path / "store", *arguments) as server:
        page = visit(server, "#/models/demo", refusals={401, 403})
        press(page, "Enter a key")
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_contain_text("not one of this server's")
        page.get_by_role("dialog").locator("input").fill(key)
        confirm(page, "Use key")
        page.reload()
        press(page, "Run")
        expect(page.locator(".result")).to_contain_text("species")
        press(page, "Delete model")
        press(page, "Delete")
        expect(page.get_by_role("alert")).to_contain_text("an infer key can only list and run")
        confirm(page, "Cancel")
        assert key not in page.content()
        assert "species" in run_copied_code(page, INFERD_KEY=key)
        assert key not in page.content()
        page.goto("about:blank")  # before the server goes


def test_the_api_viewer_needs_no_other_site(server, visit):
    page = visit(server, "docs")
    expect(page.locator("[data-path='/models/{id}/infer']")).to_be_visible()


def test_the_api_viewer_asks_for_a_key(store_path, visit):
    with server_process(store_path, "--workers=1", "--infer-key=secret") as server:
        page = visit(server, refusals=[401])
        page.on("dialog", lambda dialog: dialog.accept("secret"))
        page.goto(str(server.base_url.join("/docs")))
        expect(page.locator("[data-path='/models/{id}/infer']")).to_be_visible()
