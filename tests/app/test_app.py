"""The demo: every tab in Chromium, and its handlers under threads."""

import contextlib
import itertools
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from unweave import LabelArguments, label_units
from unweave.app import demo, space

import tiny

TYPED = "<img src=x onerror=alert(1)>**你好🙂**"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
OPEN = []
expect.set_options(timeout=20_000)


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

        def open_page(address="", width=1280):
            page = browser.new_page(viewport={"width": width, "height": 800})
            OPEN.append(page)
            page.on("dialog", strays.append)
            page.on("pageerror", strays.append)
            page.route(lambda to: not to.startswith(url), lambda route: route.abort())
            page.goto(address if address.startswith("http") else f"{url}/{address}")
            page.wait_for_selector(".result:visible p")
            return settled(page)

        yield open_page
    assert not strays


@pytest.fixture(autouse=True)
def close_pages():
    yield
    while OPEN:
        OPEN.pop().close()


def settled(page):
    expect(page.locator("#busy")).to_be_hidden()
    return page


def click(page, name, **options):
    with page.expect_request("**/queue/join*"):
        page.get_by_role("link", name=name, **options).first.click()
    return settled(page)


def submit(page, tab, **boxes):
    for label, text in boxes.items():
        page.locator(f"label:visible:has(span:text-matches('^\\\\s*{label}')) :is(input, textarea)").fill(text)
    with page.expect_request("**/queue/join*"):
        page.locator(f"#{tab}-button").click()
    return settled(page)


def part(page, name):
    return page.locator(f"[data-part={name}]:visible")


def test_the_first_screen_gives_each_claim_with_an_example_and_a_way_on(visit):
    page = visit()
    expect(page.locator("#start-view article")).to_have_count(2)
    expect(page.locator("#start-view")).to_contain_text("Control: no concepts")
    expect(part(click(page, "Decompose your own text"), "tokens")).to_be_visible()
    page.get_by_role("tab", name="Ask").click()
    expect(part(page, "answer")).to_be_visible()


def test_the_last_click_wins_with_a_busy_sign(visit):
    page, held = visit("#tab=ask"), []
    page.route("**/queue/join*", lambda route: held.append(route), times=1)
    for name in ("Nothing to find", "Switch off", "Someone else"):
        page.get_by_role("link", name=name).first.click()
    expect(page.locator("#busy")).to_be_visible()
    held[0].continue_()
    expect(part(settled(page), "answer")).to_contain_text("Asked: Where does the user live?")
    expect(part(page, "answer")).not_to_contain_text("with 1 off")
    expect(page.get_by_label("Message", exact=True)).to_have_value(re.compile("Tokyo"))


def test_a_concept_is_switched_off_for_the_question_in_the_box_and_for_one_visitor(visit):
    page, other = visit("#tab=ask"), visit("#tab=ask")
    before = part(other, "answer").inner_text()
    page.get_by_label("Question for the decoder").fill("Which one?")
    expect(part(click(page, "Switch off"), "answer")).to_contain_text(re.compile(r"Asked: Which one\?.*with 1 off"))
    expect(part(submit(other, "ask"), "answer")).to_have_text(before, use_inner_text=True)
    expect(part(click(page, "Switch all 1 on again"), "answer")).not_to_contain_text("with 1 off")
    expect(part(click(page, "own reply"), "reply")).to_be_visible()
    expect(part(click(page, "rest on"), "evidence")).to_be_visible()


def test_ask_shows_what_was_read_and_each_answers_control(visit):
    page = visit("#tab=ask")
    submit(page, "ask", System="the silver tiger", Earlier="User: apple\nAssistant: river", Message=TYPED, Choices="")
    expect(part(page, "read").locator(".unread").first).to_contain_text(re.compile("silver tiger.*apple.*river"))
    assert "onerror=alert(1)>**" in (read := "".join(part(page, "read").locator(".token").all_inner_texts()))
    assert "🙂" in read and "␣" in read and "\ufffd" not in read
    expect(part(page, "read").locator(".template").first).to_contain_text("user")
    expect(part(page, "answer").locator(".verdict")).to_contain_text("from its control")
    expect(part(page, "answer").locator(".answer").nth(1)).not_to_be_empty()
    expect(part(page, "answer").locator(".bar")).to_have_count(0)

    submit(page, "ask", Message="window " * 143 + "lemon")
    expect(part(page, "read").locator(".token").last).to_have_text("␣lemon")
    for boxes, sentence in (
        ({"Message": "a" * 2001}, "up to 2,000 characters"),
        ({"Message": "你" * 999}, "the demo takes up to 512"),
        ({"Message": "apple", "Choices": "one"}, "Give 2 to 8 different choices"),
        ({"Message": " "}, "Write a message"),
    ):
        expect(submit(page, "ask", **boxes).get_by_role("alert")).to_contain_text(sentence)


def test_on_a_phone_the_answer_comes_into_view_and_a_long_graph_pans(visit):
    page = submit(visit("#tab=ask", width=390), "ask")
    expect(part(page, "answer").locator(".answer").first).to_be_in_viewport()
    page.get_by_role("tab", name="Decompose").click()
    click(submit(settled(page), "decompose", Text=" ".join(tiny.WORDS[:14])), "Draw the graph")
    expect(part(page, "graph").locator(".verdict")).to_contain_text("The graph")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".graph").evaluate("graph => graph.scrollWidth > graph.clientWidth")
    node = page.locator(".graph a").first
    expect(node).to_contain_text("<img src=x")
    node.click()
    expect(page.locator("#browse-view h2")).to_contain_text(TYPED)


@pytest.mark.parametrize(("tab", "listed"), [("ask", "concepts"), ("decompose", "needed")])
def test_a_unit_opens_its_page_at_an_address_that_others_can_open(visit, tab, listed):
    page = visit(f"#tab={tab}")
    part(page, listed).get_by_role("link", name=TYPED).first.click()
    expect(settled(page).locator("#browse-view")).to_contain_text("Examples, strongest first")
    expect(visit(page.url).locator("#browse-view")).to_have_text(page.locator("#browse-view").text_content())
    page.go_back()
    expect(part(page, listed)).to_be_visible()


def test_a_graph_is_cleared_by_any_change_and_removals_are_restored_at_once(visit):
    page = click(visit("#tab=decompose&text=apple+river"), "Draw the graph")
    expect(part(page, "graph")).to_be_visible()
    page.get_by_label("Text", exact=True).fill("<i>你 apple")
    expect(part(click(page, "Show all"), "next")).to_contain_text("<i>你 apple")
    expect(part(page, "graph")).to_have_count(0)

    assert part(page, "needed").locator(".part").count() == 18
    shown = re.findall(r"· g ([\d.e-]+)", part(click(page, "Show all"), "needed").inner_text())
    assert len(shown) > 18 and all(float(a) >= float(b) - 0.01 for a, b in itertools.pairwise(shown))
    click(click(click(page, "Draw the graph"), "Remove", exact=True), "Remove", exact=True)
    expect(part(page, "graph")).to_have_count(0)
    expect(part(page, "next")).to_contain_text(re.compile("With 2 removed.*before.*after"))
    expect(part(click(page, "Restore all 2"), "next")).not_to_contain_text("removed")


def test_browse(visit):
    page = visit("#tab=browse")
    expect(page.locator("#browse-view article")).to_have_count(12)
    expect(click(page, "Next").locator("#browse-view")).to_contain_text("13 to 24 of")
    page.get_by_label("vpd").check()
    page.get_by_label("Search").fill("down_proj #3")
    expect(page.locator("#browse-view article")).to_have_count(1)
    expect(page.locator("#browse-view mark").first).to_be_visible()
    page.get_by_label("Search").fill("<b>nothing #99999")
    expect(page.locator("#browse-view")).to_contain_text("matches “<b>nothing")


def test_visitors_in_threads_get_what_they_would_alone():
    pages = demo.make_pages({"a/model": tiny.pcd(), "b/model": tiny.vpd(matrices=["1.mlp"])})

    def visitor(i):
        addresses = f"#tab=ask&message={tiny.WORDS[i]}&off={i}", f"#tab=decompose&off=up_proj:{i}"
        return [demo.render(pages, demo.resolve(pages, address, None).link()) for address in addresses]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(visitor, range(4)))
    assert together == list(map(visitor, range(4))) and all("1 off" in a and "1 removed" in b for a, b in together)


@pytest.mark.parametrize(
    "address", ["#tab=ask&off=x", "#tab=ask&off=999", "#tab=decompose&off=no:1", "#tab=browse&model=x", "#tab=browse"]
)
def test_a_broken_link_gets_a_sentence(address):
    pages = demo.make_pages({"pcd": tiny.pcd(), "vpd": tiny.vpd(matrices=["1.mlp"])})
    assert 'role="alert"' in demo.render(pages, demo.resolve(pages, address, None).link())


def test_analytics_are_off():
    assert demo.build({"a/model": tiny.pcd(), "b/model": tiny.pcd()}).analytics_enabled is False


def test_the_spaces_folder_needs_what_the_package_needs():
    folder = tiny.ROOT / "spaces"
    assert (folder / "requirements.txt").read_text() == space.space_files([])["requirements.txt"]
    assert (folder / "unweave" / "app" / "style.css").exists()
