"""The HTML report, in headless Chromium."""

import itertools
import json
import math
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite, load_suite, write_suite_result_json
from forge_lcdl.cli import main
from forge_lcdl.reports.html.page import render_page

from support import (
    ROOT,
    answer,
    error,
    live,
    parity_cases,
    parity_model,
    parity_suite,
    run,
    wait_until,
    write,
    write_suite,
)


def set_prices(**prices):
    tables = [f"[tool.lcdl.models.{name}]\nprice = {{input = {usd}, output = 0}}\n" for name, usd in prices.items()]
    write("pyproject.toml", "".join(tables))


@pytest.fixture
def page(gateway, open_page):
    """A run in which m1 broke cases 0 to 4 of twenty, and the dearer m99 none."""
    set_prices(m1=1, m99=99)
    suite = load_suite(write_suite(20, models=["m1", "m99"], recording="r.jsonl"))
    live(suite, out="base.json")
    models = {"m1": parity_model(wrong=range(5)), "m99": parity_model()}
    gateway.respond = lambda call: models[call.body["model"]](call)
    live(suite, baseline="base.json", min_pass_rate=0.8, out="out.json")
    main(["show", "out.json", "--html", "page.html"])
    return open_page()


def test_the_verdict_comes_first_and_failures_lead_the_list(page):
    assert page.one("h1").text == "FAIL parity"
    assert page.texts("#list .head b")[:2] == ["wrong answer", "broke since the baseline"]
    assert page.one("#count").text == "40 of 40"


def test_a_failed_case_opens_with_its_messages_and_a_command_that_reruns_it(page, project, gateway):
    page.follow("n3")
    assert page.one("dialog .reply .text").text == '{"label": "even"}'
    assert page.texts("dialog .message span")[0] == "sent as system"
    asked = next(call for call in gateway.calls if call.number == 3).body["messages"]
    assert page.texts("dialog .message .text") == [message["content"] for message in asked]
    calls = len(gateway.calls)
    rerun = project.runpytest(*shlex.split(page.one("dialog .command .text").text)[1:])
    rerun.assert_outcomes(failed=1)
    rerun.stdout.fnmatch_lines(["*case: *n3*"])
    assert len(gateway.calls) == calls


def test_a_long_reply_keeps_its_end(gateway, open_page):
    gateway.respond = lambda call: answer(f'<think>{"hmm " * 30_000}</think>{{"label": "odd"}}')
    live(1, html="page.html")
    page = open_page()
    page.follow("n0")
    assert page.one("dialog .reply .text").text.endswith('</think>{"label": "odd"}')


def test_what_broke_shows_the_answer_before_and_now(page):
    assert "The baseline is base.json, of 20" in page.one("#changes").text
    page.follow("5 broke")
    assert page.listed == ["n0", "n1", "n2", "n3", "n4"]
    assert page.one("#list .before .text").text == 'label: "even"'
    assert page.one("#list .got .text").text == 'label: "odd"'


def test_with_repeats_a_case_is_one_item(gateway, open_page):
    live(1, repeat=3, out="base.json")
    labels = itertools.cycle(["even", "odd", "odd"])
    gateway.respond = lambda call: answer({"label": next(labels)})
    live(1, repeat=3, baseline="base.json", html="page.html")
    page = open_page()
    assert page.texts("#list .head b") == ["passed 1 of 3", "broke since the baseline"]
    assert "(passed 3 of 3)" in page.one("#list .before").text


def answer_in_turn(gateway, *labels):
    replies = iter(labels)
    gateway.respond = lambda call: answer({"label": next(replies)})


def test_a_fixed_case_shows_a_repeat_that_passed_and_counts_only_those_compared(gateway, open_page):
    answer_in_turn(gateway, "odd", "odd", "even", "odd", "even")
    live(1, repeat=3, jobs=1, out="base.json")
    live(1, repeat=2, jobs=1, baseline="base.json", html="page.html")
    page = open_page()
    assert page.one("#list .before .text").text == 'label: "odd"\n(passed 0 of 2)'
    assert page.one("#list .got .text").text == 'label: "even"'
    assert "count each repeat" in page.one("#units").text


def test_with_repeats_a_gateway_error_is_not_shown_as_a_miss(gateway, open_page):
    gateway.respond = lambda call: error(500, "down")
    live(1, repeat=2, html="page.html")
    assert open_page().texts("#list .head b") == ["passed 0 of 2, 2 gateway errors"]


def test_a_filter_that_this_run_lacks_can_be_seen_and_removed(page):
    page.browser.execute_script("location.hash = 'model=gone'")
    page.settle()
    assert page.listed == []
    page.follow("model: gone ✕")
    assert page.one("#count").text == "40 of 40"


def test_labels_are_ranked_by_recall(page):
    assert page.texts(".arm[open] .labels tbody tr") == ["even 70% 10", "odd 80% 10"]
    page.follow("even")
    assert page.one("#count").text == "10 of 40"


def test_a_mix_up_and_a_cell_lead_to_just_their_cases(page):
    page.follow("even → odd")
    assert page.listed == ["n0", "n2", "n4"]
    page.one(".matrix a[title='odd → even']").click()
    page.settle()
    assert page.listed == ["n1", "n3"]


def test_two_models_side_by_side(page):
    page.choose("model", "m1")
    page.choose("versus", "m99")
    assert page.listed == ["n0", "n1", "n2", "n3", "n4"]
    assert page.texts("#list li:first-child .got") == ['m1: wrong answer\nlabel: "odd"', 'm99: passed\nlabel: "even"']


def test_models_differ_where_they_extract_different_wrong_values(gateway, open_page):
    replies = {0: {"a": 2, "b": 3}, 1: {"a": 2, "b": 2}, 2: {"a": 1, "b": 1}}
    gateway.respond = lambda call: answer({"total": replies[call.number][call.body["model"]], "unit": "kg"})
    cases = [{**case, "expect": {"total": 1, "unit": "kg"}} for case in parity_cases(3)]

    def target(input, chat):
        return json.loads(chat([{"role": "user", "content": input["text"]}]).body)

    live(BenchmarkSuite("s", cases=cases, target=target), model=["a", "b"], html="page.html")
    page = open_page()
    page.go("model=a&versus=b")
    assert page.listed == ["n0"]
    assert [text.split("\n")[1] for text in page.texts("#list .got")] == ["total: 2", "total: 3"]


@pytest.mark.parametrize("view", ["model=a&versus=b", "model=b&versus=a", "versus=a", "versus=b"])
def test_a_case_that_one_model_was_not_asked_differs(gateway, open_page, view):
    result = live(2, model=["a", "b"])
    rows = [row for row in result.case_results if (row.model_id, row.case_id) != ("b", "n1")]
    write("page.html", "".join(render_page(replace(result, case_results=rows))))
    page = open_page()
    page.go(view)
    assert page.listed == ["n1"]
    assert "(not asked)" in page.texts("#list .got .text")


def test_search_leaves_out_what_all_cases_share(gateway, open_page):
    write("refunds.csv", "id,text,label\na,number 0 refunds,even\nb,number 1,odd\nc,number 2,even\n")
    dataset = {"path": "refunds.csv", "id": "id", "input": {"text": "text"}, "expect": {"label": "label"}}
    live(load_suite(write_suite([], dataset=dataset)), html="page.html")
    page = open_page()
    assert page.search("refunds") == ["a"]
    assert page.search("refunds.csv:3") == ["b"]
    assert page.search("odd") == ["b"]  # Every case's prompt lists this label.


def test_the_keyboard_copies_the_command(page):
    page.follow("n3")
    command = page.one("dialog .command .text").text
    assert "It is free" in page.one("dialog .rerun").text
    for _ in range(2):  # past the other model's link
        page.press(Keys.TAB)
    page.press(Keys.ENTER)
    wait_until(lambda: page.one("dialog .copy").text == "Copied")
    page.press(Keys.ESCAPE)
    page.wait_for_the_list()
    page.one("[name=search]").send_keys(Keys.COMMAND if sys.platform == "darwin" else Keys.CONTROL, "v")
    assert page.one("[name=search]").get_attribute("value") == command


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "paid calls, because this run kept no recording"), ({"recording": "r.jsonl"}, "paid call for each reply")],
)
def test_a_command_says_when_it_is_paid_for(project, gateway, open_page, settings, words):
    gateway.respond = lambda call: error(400, "no")
    live(load_suite(write_suite(1, **settings)), html="page.html")
    page = open_page()
    page.follow("n0")
    assert words in page.one("dialog .rerun").text
    calls, gateway.respond = len(gateway.calls), parity_model()
    project.runpytest(*shlex.split(page.one("dialog .command .text").text)[1:]).assert_outcomes(passed=1)
    assert len(gateway.calls) == calls + 1


def test_back_does_not_reopen_closed_cases(page):
    page.choose("outcome", "failed")
    for case in ("n0", "n1"):
        page.follow(case)
        page.follow("m99: passed")
        page.press(Keys.ESCAPE)
        page.wait_for_the_list()
    page.browser.back()
    page.settle()
    assert not page.one("dialog").is_displayed()
    assert page.one("#count").text == "40 of 40"


def test_scrolling_a_case_leaves_the_list_where_it_was(page):
    page.follow("n3")
    before = page.browser.execute_script("return scrollY")
    for x in (640, 640, 20):  # The last turn of the wheel is beside the case.
        ActionChains(page.browser).scroll_from_origin(ScrollOrigin.from_viewport(x, 400), 0, 2000).perform()
        page.settle()
    assert page.browser.execute_script("return scrollY") == before
    page.press(Keys.ESCAPE)
    page.wait_for_the_list()
    assert page.browser.execute_script("return scrollY") == before


def test_a_link_to_what_the_page_lacks_says_so(page):
    page.go("case=gone&on=m1")
    assert "no such case" in page.one("dialog").text
    page.go("case=n0&on=gone")
    assert "gone was not asked this case" in page.one("dialog").text
    page.follow("m1: wrong answer")
    assert page.one("dialog h3").text == "m1: wrong answer"
    page.press(Keys.ESCAPE)
    page.wait_for_the_list()
    assert page.one("#count").text == "40 of 40"


def test_the_view_survives_a_reload_and_back(page):
    page.choose("outcome", "failed")
    page.one("[name=search]").send_keys("n3")
    page.follow("n3")
    page.browser.refresh()
    assert page.one("#case-title").text == "n3"
    page.browser.back()
    page.settle()
    assert not page.one("dialog").is_displayed()
    assert page.listed == ["n3"]
    page.browser.back()
    page.settle()
    assert page.one("[name=search]").get_attribute("value") == ""
    assert page.one("[name=outcome]").get_attribute("value") == "failed"
    assert len(page.listed) == 5


def test_the_keyboard_goes_from_a_figure_to_a_case_and_back(page):
    page.browser.find_element("link text", "5 broke").send_keys(Keys.ENTER)
    page.settle()
    for _ in range(6):  # past the five filters
        page.press(Keys.TAB)
    page.press(Keys.ENTER)
    assert page.one("#case-title").text == "n0"
    page.press(Keys.ESCAPE)
    assert not page.one("dialog").is_displayed()
    assert page.browser.switch_to.active_element.text == "n0"


def test_failures_that_expect_one_of_are_in_the_matrix(open_page):
    cases = [{**case, "fake": case["expect"]} for case in parity_cases(4)]
    cases.append(
        {"id": "x", "input": {"text": "x"}, "expect": {"label": {"$one_of": ["odd"]}}, "fake": {"label": "even"}}
    )
    run(load_suite(write_suite(cases)), html="page.html")
    page = open_page()
    page.one(".matrix .fail a").click()
    page.settle()
    assert page.listed == ["x"]


def test_gateway_errors_stand_apart_from_invalid_replies(gateway, open_page):
    gateway.respond = lambda call: error(500, "down") if call.number == 0 else answer("Hm.")
    live(3, html="page.html")
    page = open_page()
    assert page.texts(".matrix thead th")[-2:] == ["(gateway error)", "(invalid reply)"]
    assert page.texts(".mix-ups a") == ["odd → (invalid reply)", "even → (invalid reply)"]
    assert page.texts(".matrix .error") == ["1"]
    assert len({link.value_of_css_property("color") for link in page.all(".kinds a")}) == 2
    page.follow("1 gateway error")
    assert page.listed == ["n0"]


def test_six_similar_models_can_be_told_apart(gateway, open_page):
    prices = {f"m{n}": 19.992 + n / 100 for n in range(6)}
    set_prices(**prices)
    live(2, model=list(prices), html="page.html")
    page = open_page()
    badges = [badge.rect for badge in page.all("#costs .badge")]
    assert len(badges) == 6
    for first, second in itertools.combinations(badges, 2):
        assert math.dist((first["x"], first["y"]), (second["x"], second["y"])) >= first["width"]
    assert page.texts("#costs li")[0] == "m0: 100% for $1.00"


def test_a_difference_of_type_shows(open_page):
    suite = BenchmarkSuite("s", cases=[{"expect": {"n": "40"}}], target=lambda input, chat: {"n": 40})
    run(suite, html="page.html")
    assert open_page().texts("#list :is(.expected, .got) .text") == ['n: "40"', "n: 40"]


def test_a_phone_needs_no_sideways_scrolling(page):
    page.emulate(width=360)
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert page.one(".models .fail").rect["x"] < 340
    assert min(part.rect["width"] for part in page.all("#list li:first-child .part")) > 250


def test_it_shows_calls_verdicts_scores_slices_and_variants(gateway, open_page):
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in ("b", "a")]
    verdict = {"reason": "Too curt.", "pass": False}
    gateway.respond = lambda call: answer(verdict) if call.body["model"] == "j" else answer("Hi.", tool_calls=calls)
    suite = BenchmarkSuite(
        "s",
        task={"id": "t", "prompt": "{{ text }}"},
        cases=[{"id": "c", "input": {"text": "hello"}, "expect": {"$judge": "Is kind"}, "marks": ["vip"]}],
        judge="j",
        score=lambda output, case: {"brevity": 0.25},
        variants={"cold": {}, "hot": {"params": {"temperature": 1}}},
    )
    live(suite, html="page.html")
    page = open_page()
    assert "small [hot] against cold: no difference shown" in page.one("#variants").text
    assert page.texts(".arm[open] .ranking tbody tr") == ["vip 0% 1", "brevity 0.25 1"]
    page.follow("c")
    assert page.one("dialog .calls .text").text == "1. b({})\n2. a({})"
    assert page.one("dialog .judge .text").text == "Is kind\nNo. Too curt."


def test_a_report_of_the_first_release(open_page):
    main(["show", str(ROOT / "tests/formats/1/report.json"), "--html", "page.html"])
    page = open_page()
    page.one("#list a").click()
    page.settle()
    assert page.one("dialog .reply").is_displayed()


def test_three_models_and_3080_cases(open_page):
    labels = [f"a_long_name_for_label_{n}" for n in range(77)]
    cases = []
    for n in range(3080):
        text = f"Customer {n} writes a message of about the usual length, and asks for help."
        cases.append(BenchmarkCase(f"c{n}", "llm_enum_route", {"text": text}, {"label": labels[n % 77]}))
    result = run(BenchmarkSuite("big", cases=cases, input={"labels": labels}))
    thrice = [replace(row, variant=variant) for variant in "abc" for row in result.case_results]
    rows = [
        replace(
            row, outcome="wrong_answer", raw_output=f"Reason {n}: {'a few words ' * 10}", output={"label": labels[0]}
        )
        for n, row in enumerate(thrice)
    ]
    entries = [replace(result.summary[0], variant=variant) for variant in "abc"]
    counts = {"passed": 3 * result.passed, "failed": 3 * result.failed}
    write_suite_result_json("big.json", replace(result, case_results=rows, summary=entries, **counts))
    main(["show", "big.json", "--html=page.html"])
    assert Path("page.html").stat().st_size < 6_000_000
    page = open_page()
    assert len(page.all("#list li")) == 100
    page.one("#more").click()
    assert len(page.all("#list li")) == 200
    page.one("[name=search]").send_keys("CUSTOMER 3079 writes")
    assert "c3079" in page.listed


def test_text_stays_text_and_nothing_is_fetched(open_page):
    markup = '"><img src=x onerror="alert(1)"></script><script>alert(2)</script><!--&#'
    suite = parity_suite(1, input={"labels": [markup, "even"]})
    case = replace(suite.cases[0], case_id=markup, input={"text": markup}, fake={"label": markup})
    run(replace(suite, suite_id=markup, name=markup, cases=[case]), html="page.html")
    page = open_page()
    page.one(".mix-ups a").click()
    page.settle()
    page.one("#list a").click()
    page.settle()
    assert page.one("#case-title").text == markup
    assert page.all("img") == []
    assert len(page.all("script")) == 2
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []


LOWEST_CONTRAST = """
const brush = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
function luminance(...colours) {
  for (const colour of colours) { brush.fillStyle = colour; brush.fillRect(0, 0, 1, 1); }
  const linear = (value) => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
  const [r, g, b] = [...brush.getImageData(0, 0, 1, 1).data].map((value) => linear(value / 255));
  return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
}
let lowest = 21;
for (const node of document.querySelectorAll("body :not(script, option)")) {
  if (![...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim())) continue;
  const layers = [];
  for (let above = node; above; above = above.parentElement) layers.unshift(getComputedStyle(above).backgroundColor);
  const ratio = luminance(getComputedStyle(node).color) / luminance(...layers);
  lowest = Math.min(lowest, Math.max(ratio, 1 / ratio));
}
return lowest;
"""


@pytest.mark.parametrize(("scheme", "background"), [("light", "255, 255, 255"), ("dark", "18, 22, 27")])
def test_all_text_meets_wcag_aa(page, scheme, background):
    page.emulate(scheme=scheme)
    page.follow("n0")
    assert background in page.one("body").value_of_css_property("background-color")
    assert page.browser.execute_script(LOWEST_CONTRAST) >= 4.5
