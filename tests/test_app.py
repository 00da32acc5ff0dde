"""The demo: every tab in Chromium, and its handlers under threads."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gradio as gr
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from unweave import LabelArguments, label_units
from unweave.app import ask, decompose, demo, space

import tiny

TYPED = "<img src=x onerror=alert(1)>**你好🙂**"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
expect.set_options(timeout=60_000)


@contextlib.contextmanager
def serving(*checkpoints):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", "unweave", "demo", *checkpoints, "--port", str(port)]) as process:
        try:
            while not (
                listening := [c.laddr for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
            ):
                assert process.poll() is None
                time.sleep(0.1)
            assert listening == [("127.0.0.1", port)]
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def visit(subject_folder, tmp_path_factory):
    """Opens the demo as a new visitor. Afterwards, checks that no page ran a visitor's script or left the server."""
    if not CHROMIUM:
        pytest.skip("no Chromium")
    folder, strays = tmp_path_factory.mktemp("demo"), []
    for name, model in (("pcd", tiny.pcd(subject_folder)), ("vpd", tiny.vpd(subject_folder, matrices=["1.mlp"]))):
        for unit in label_units(model, LabelArguments(), tiny.texts()).values():
            unit.label, unit.detection = f"{TYPED} {unit.id}", 1.0
        model.save_pretrained(folder / name)
    with serving(folder / "pcd", folder / "vpd") as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)

        def open_tab(name):
            page = browser.new_page()
            page.on("dialog", strays.append)
            page.route(lambda to: not to.startswith(url), lambda route: route.abort())
            page.goto(url)
            page.get_by_role("tab", name=name).click()
            return page

        yield open_tab
    assert not strays


def test_ask(visit):
    page, other = visit("Ask"), visit("Ask")
    for visitor in (page, other):
        visitor.get_by_role("button", name="A stated fact").click()
        expect(visitor.locator("#answer .bar")).to_have_count(8)
        expect(visitor.locator("#reply")).to_contain_text("own reply")
    own, before = page.locator("#answer section").first, other.locator("#answer").inner_text()
    shares = own.locator("div").first.inner_text()
    page.locator("#read-tokens button").nth(1).click()
    expect(page.locator("#read-tokens button").nth(1)).to_have_attribute("aria-pressed", "true")
    page.locator("#concepts .switch").first.click()
    expect(own).to_contain_text("with 1 off")
    expect(own.locator("div").first).not_to_have_text(shares, use_inner_text=True)
    other.locator("#ask").click()
    expect(other.locator("#answer")).to_have_text(before, use_inner_text=True)

    page.get_by_label("Message").fill(TYPED)
    page.get_by_label("Choices").fill("")
    page.locator("#ask").click()
    expect(page.locator("#answer .bar")).to_have_count(0)
    expect(page.locator("#read-tokens")).to_contain_text("onerror=alert(1)>**")
    expect(page.locator("#read-tokens")).to_contain_text("🙂")
    page.get_by_label("Message").fill("")
    page.locator("#ask").click()
    expect(page.get_by_text("There is nothing to read")).to_be_visible()


def test_decompose(visit):
    page = visit("Decompose")
    page.get_by_label("Text", exact=True).fill("<i>你 apple")
    page.locator("#decompose").click()
    expect(page.locator("#predictions section")).to_have_count(2)
    page.locator("#text-tokens button").nth(2).click()
    expect(page.locator("#subcomponents h3")).to_have_text("What “i” needs")
    expect(page.locator("#subcomponents")).to_contain_text(TYPED)
    page.locator("#subcomponents .switch").first.click()
    expect(page.locator("#predictions")).to_contain_text("with 1 removed")
    page.locator("#draw").click()
    expect(page.locator("#graph svg")).to_contain_text("<i")


def test_browse(visit):
    page = visit("Browse")
    expect(page.locator("#units .unit")).to_have_count(12)
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#units")).to_contain_text("13 to 24 of")
    page.get_by_label("vpd").check()
    page.get_by_label("Search").fill("down_proj #3")
    expect(page.locator("#units .unit")).to_have_count(1)
    expect(page.locator("#units .unit")).to_contain_text(f"{TYPED} 3")
    expect(page.locator("#units mark").first).to_be_visible()
    page.get_by_label("Search").fill("<b>nothing")
    expect(page.locator("#units")).to_contain_text("matches “<b>nothing”")


def test_visitors_in_threads_get_what_they_would_alone():
    asking, decomposing = ask.AskTab(tiny.pcd()), decompose.DecomposeTab(tiny.vpd(matrices=["1.mlp"]))

    def visitor(i):
        text, click = " ".join(tiny.WORDS[i : i + 3]), gr.EventData(None, {"pick": str(i)})
        asked = list(asking.ask(ask.Visit(), "", text, "Which?", "a, b" * (i % 2)))
        last = [update[0] for update in asked if isinstance(update[0], ask.Visit)][-1]
        removed = decomposing.switch(decomposing.decompose(text)[0], gr.EventData(None, {"pick": f"up_proj:{i}"}))
        return asked, list(asking.switch(last, click)), removed

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(visitor, range(4))) == list(map(visitor, range(4)))


def test_long_input_is_refused_and_analytics_are_off():
    pcd, vpd = tiny.pcd(), tiny.vpd()
    for call, message in (
        (lambda: next(ask.AskTab(pcd).ask(ask.Visit(), "", "a" * 10**7, "", "")), "at most 1000 characters"),
        (lambda: next(ask.AskTab(pcd).ask(ask.Visit(), "", "你" * 999, "", "")), "up to 256 tokens"),
        (lambda: decompose.DecomposeTab(vpd).decompose("apple " * 99), "1 to 23 tokens"),
    ):
        with pytest.raises(gr.Error, match=message):
            call()
    page = demo.build({"a/model": pcd, "b/model": vpd})
    assert page.analytics_enabled is False


def test_the_spaces_folder_needs_what_the_package_needs():
    folder = Path(__file__).parents[1] / "spaces"
    assert (folder / "requirements.txt").read_text() == space.space_files([])["requirements.txt"]
    assert (folder / "unweave" / "app" / "style.css").exists()
