import shutil

import pytest

import specparity
from specparity.reporting.escaping import one_line
from support.documents import (
    HOSTILE,
    TRIALS,
    gate_document,
    hostile_document,
    large_document,
    run_document,
    scored,
    write,
)

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

# The least contrast of any text with the first background behind it, as WCAG measures it.
LEAST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((value) => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
    .reduce((sum, value, at) => sum + value * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const ratios = [...document.querySelectorAll("body :not(script, option)")]
    .filter((node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()))
    .map((node) => light(getComputedStyle(node).color) / light(behind(node)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a document's page. Afterwards it must have asked for nothing, and had no error."""
    troubles, pages = [], []

    def open_page(document, **options):
        write(document, tmp_path)
        address = (tmp_path / "report.html").as_uri()
        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(120_000)
        page.on("request", lambda request: request.url == address or troubles.append(request.url))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.goto(address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not troubles


def columns(page):
    return page.locator(".finding .column").evaluate_all(
        "all => all.map((column) => [...column.querySelectorAll('.token')].map((box) => box.textContent))"
    )


def test_tokens_are_shaded_by_regret_beside_the_top_choices(show):
    page = show(run_document("wrong"))
    assert columns(page) == [["b", "b"], ["c", "f"], ["d", "g"], ["e", "h"], ["ends", "ends"]]
    shades = page.locator(".token.speculative").evaluate_all("all => all.map((box) => box.classList[2])")
    assert shades == ["same", "tie", "regret-2", "regret-1"]
    assert page.locator(".marked").text_content() == "g"
    choices = page.locator(".choices tr").all_text_contents()
    assert choices == ["d#7-0.500", "z#29-9.000", "g#10-3.000speculative"]


def test_a_dropped_token_leaves_a_gap_and_a_long_output_unfolds(show):
    page = show(large_document(1, 1))
    assert columns(page)[11:14] == [["g", "g"], ["h", ""], ["i", "i"]]
    page.get_by_role("button", name="18 more").click()
    assert "".join(column[0] for column in columns(page)[:4]) == "abcd"


def test_the_labels_stay_level_with_tokens_that_wrap_on_a_phone(show):
    page = show(large_document(2, 1), viewport={"width": 380, "height": 800})
    tops = "all => [...new Set(all.map((node) => node.getBoundingClientRect().top))]"
    lines = page.locator(".finding").first.locator(".column").evaluate_all(tops)
    assert len(lines) > 2
    assert page.locator(".gutter div").evaluate_all(tops)[: len(lines)] == lines
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_text_alone_is_aligned_by_word_and_bare_ids_by_id(show):
    page = show(specparity.diff("one two three", "one too three").to_dict())
    assert columns(page)[:3] == [["one", "one"], [" two", " too"], [" three", " three"]]
    assert columns(show(specparity.diff([1, 2], [1, 3]).to_dict()))[1] == ["#2", "#3"]


def test_acceptance_is_drawn_against_the_baseline(show):
    page = show(gate_document())
    heights = "all => all.map((bar) => Math.round(bar.height.baseVal.value))"
    assert page.locator(".chart .baseline").evaluate_all(heights) == [90, 70, 50]
    assert page.locator(".chart .candidate").evaluate_all(heights) == [70, 50, 30]


@pytest.mark.parametrize(("scheme", "ground"), [("light", "246, 247, 249"), ("dark", "16, 19, 24")])
def test_every_kind_of_result_opens_and_can_be_read(show, scheme, ground):
    run = run_document(*TRIALS, trials={"far": scored([5, 6], [5, 9], [0, 9.0])})
    page = show(gate_document(run=run), color_scheme=scheme)
    page.locator(".result").evaluate_all("all => all.forEach((row) => row.click())")
    assert page.locator(".detail").count() == len(run["results"])
    assert ground in page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert page.evaluate(LEAST_CONTRAST) >= 4.5


def test_hostile_text_stays_text(show):
    page = show(hostile_document())
    page.locator(".result").evaluate_all("all => all.forEach((row) => row.click())")
    assert page.locator(".finding .marked").text_content() == one_line(HOSTILE)
    assert (page.evaluate("window.hit"), page.locator("img").count()) == (None, 0)
    assert page.locator("main").text_content().replace("\n", "").isprintable()


def test_without_scripts_the_matrix_and_the_findings_remain(show):
    text = show(gate_document(), java_script_enabled=False).locator("body").inner_text()
    assert all(part in text for part in ("1 new finding", "scores 2.5 nats", "Scripts are off"))


@pytest.mark.long
def test_ten_thousand_results_are_filtered_without_being_drawn(show):
    page = show(large_document(20, 500))
    assert page.locator("#count").text_content() == "10,000 of 10,000"
    assert page.locator("*").count() < 10_000
    page.locator(".tile").nth(7).click()
    assert page.locator("#count").text_content() == "500 of 10,000"
    page.locator("#more").click()
    assert page.locator(".result").count() == 100
    page.locator("#words").fill("CASE-499")
    assert page.locator(".result td").all_text_contents()[1:3] == ["case-499", "nightly 7 / nightly"]
    page.locator(".finding summary").last.click()
    page.locator(".finding").last.locator(".marked").wait_for()
