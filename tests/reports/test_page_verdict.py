"""What the HTML report says of its verdict, in headless Chromium."""

import pytest

from forge_lcdl.benchmarks import load_suite

from support import answer, error, live, parity_cases, parity_model, write, write_suite


@pytest.fixture
def models(gateway, project):
    """Six priced models. Each answers as its entry here says, and rightly if it has none."""
    write("pyproject.toml", "".join(f"[tool.lcdl.models.m{n}]\nprice = {{input = {n}, output = 0}}\n" for n in SIX))
    behaviours = {}
    gateway.respond = lambda call: behaviours.get(call.body["model"], parity_model())(call)
    return behaviours


SIX = range(1, 7)
NAMES = [f"m{n}" for n in SIX]


@pytest.mark.parametrize(("width", "height"), [(360, 640), (1280, 640)])
def test_the_reason_recommendation_and_regression_are_on_the_first_screen(models, open_page, width, height):
    live(10, model=NAMES, out="base.json")
    models["m6"] = parity_model(wrong=range(6))
    live(10, model=NAMES, min_pass_rate=0.8, baseline="base.json", html="page.html")
    page = open_page()
    page.emulate(width=width, height=height)
    assert page.texts("#why li")[:3] == [
        "the run is FAIL because of m6: a run takes the worst verdict of its models",
        "recommended: m1, the cheapest model that passes",
        "m6: the pass rate, 40%, is under the gate of 80%",
    ]
    for part in (page.one("#why"), page.one("#changes .broke")):
        assert part.rect["y"] + part.rect["height"] < height


def test_a_clear_verdict_beside_an_interval_over_the_gate_is_explained(models, open_page):
    models["m1"] = parity_model(wrong=range(8))
    result = live(20, model=NAMES[:2], min_pass_rate=0.8, choose=True, seed=1, html="page.html")
    assert result.summary[0].interval[1] > 0.8
    page = open_page()
    assert "m1: clearly under the gate of 80%" in page.one("#why").text
    assert "in choosing, the cheapest model that does not fail decides" in page.one("#why").text
    assert "across the gate because the verdict is about this suite's own cases" in page.one("#verdict").text


@pytest.mark.parametrize(
    ("wrong", "gate", "said"),
    [
        (3, {"min_pass_rate": 0.8}, ["the gate of 80%: if all the rest passed, the rate would be 70%"]),
        (3, {}, ["the run: with no gate, every case must pass"]),
        (2, {"min_pass_rate": 0.8}, []),
        (3, {"min_pass_rate": 0.8, "confidence": 0.95}, []),
    ],
)
def test_an_incomplete_run_says_whether_it_has_already_failed(gateway, open_page, wrong, gate, said):
    gateway.respond = lambda call: error(400, "no") if call.number == 9 else parity_model(range(wrong))(call)
    live(10, html="page.html", **gate)
    page = open_page()
    assert page.one("h1").text == "INCOMPLETE parity"
    assert page.texts("#why li")[1:] == [f"3 wrong answers already fail {words}" for words in said]


def test_an_incomplete_run_says_that_a_case_which_must_pass_has_failed(gateway, open_page):
    gateway.respond = lambda call: error(400, "no") if call.number == 9 else parity_model([0])(call)
    suite = load_suite(write_suite(parity_cases(10, marks=["vip"]), gate={"min_pass_rate": 0.5, "must_pass": "vip"}))
    live(suite, html="page.html")
    assert open_page().texts("#why li")[1:] == ["1 wrong answer already fails must_pass"]


def test_the_words_that_changed_are_marked(gateway, open_page):
    cases = [{"id": "a", "input": {"text": "hi"}, "expect": {"$contains": "sorry"}}]
    suite = load_suite(write_suite(cases, task={"id": "t", "prompt": "{{ text }}"}, input={}))
    gateway.respond = lambda call: answer("😀 So sorry, madam. Goodbye.")
    live(suite, out="base.json")
    gateway.respond = lambda call: answer("😀 So sorry, <b>sir. Goodbye.")
    live(suite, baseline="base.json", html="page.html")
    page = open_page()
    page.follow("1 changed")
    assert (page.texts("#list del"), page.texts("#list ins")) == (["madam"], ["<b>sir"])
