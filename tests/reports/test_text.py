import io
import json
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from forge_lcdl.benchmarks import read_suite_result_json, write_suite_result_json
from forge_lcdl.cli import main

from support import answer, live, parity_model, parity_suite, report, run, write

pytestmark = pytest.mark.usefixtures("project")


def show(result, *flags):
    write_suite_result_json("shown.json", result)
    with redirect_stdout(io.StringIO()) as out:
        main(["show", "shown.json", *flags])
    return out.getvalue()


def summary_lines(result):
    """Return the closing summary, which follows the failed cases and a blank line."""
    return show(result).split("\n\n")[-1].splitlines()


def rendered(form, result):
    show(result, f"--{form}=shown.txt")
    return Path("shown.txt").read_text("utf-8")


def test_the_table_of_a_replay_is_marked_as_recorded(gateway):
    write("pyproject.toml", "[tool.lcdl.models.a]\nprice = {input = 1, output = 2}")
    models = {"a": parity_model(), "b": parity_model(wrong=range(5))}
    gateway.respond = lambda call: models[call.body["model"]](call)
    live(10, model=["a", "b"], recording="r.jsonl")
    lines = summary_lines(run(parity_suite(10), model=["a", "b"], recording="r.jsonl", min_pass_rate=0.8))
    assert lines[0] == "parity: FAIL (10 cases, replayed replies)"
    assert " ".join(lines[1].split()) == "model passed rate 95% interval valid cost/1,000* median* p95* verdict"
    assert lines[2].split()[:8] == ["a", "10/10", "100%", "72.2%", "to", "100%", "100%", "$0.06"]
    assert lines[4] == "  recommended: a, the cheapest model that passes"
    assert lines[-1] == "  * as recorded: a replay costs nothing"


def test_the_summary_stays_short_however_much_went_wrong():
    def store(name, fake_of):
        """Store one run's rows as those of three models, with the summary left to be worked out."""
        suite = parity_suite(200)
        run(replace(suite, cases=[replace(case, fake=fake_of(case)) for case in suite.cases]), out=name)
        data = {key: value for key, value in report(name).items() if key not in ("summary", "facts")}
        rows = [{**row, "model_id": model} for model in "abc" for row in data["case_results"]]
        write(
            name, json.dumps({**data, "case_results": rows, "passed": 3 * data["passed"], "failed": 3 * data["failed"]})
        )

    store("base.json", lambda case: case.expect)
    store("now.json", lambda case: {"label": "odd"})
    summary = show(read_suite_result_json("now.json"), "--baseline=base.json", "--markdown=r.md").split("\n\n")[-1]
    assert "all models: worse than the baseline: 100 broke" in summary
    assert len(summary.splitlines()) <= 16
    assert len(Path("r.md").read_text("utf-8")) < 10_000


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x>",
        "a | b\n# c",
        "[x](http://a.test) ![y](z)",
        "`a` *b* _c_ ~~d~~ $e$",
        "@team &amp; \\",
        "</details>",
    ],
)
def test_text_stays_text_in_markdown(text):
    suite = parity_suite(1)
    case = replace(suite.cases[0], case_id=text, fake={"label": text})
    result = run(replace(suite, name=text, cases=[case]))
    source = rendered("markdown", result)
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    inline = [token.children for token in tokens if token.type == "inline"]
    for children in inline:
        assert {child.type for child in children} == {"text"}
    assert text.replace("\n", "\\n") in [children[0].content.replace("\u200b", "") for children in inline]
    assert "@team" not in source
    assert source.count("</details>") == 1


def shown_as(form, result):
    if form == "terminal":
        return "\n".join(summary_lines(result))
    if form == "markdown":
        return MarkdownIt("commonmark").render(rendered("markdown", result))
    return rendered("html", result)


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
def test_the_summary_names_max_tokens_when_replies_were_cut_off(gateway, form):
    gateway.respond = lambda call: answer('{"label": "ev', finish="length")
    assert "try a higher max_tokens (2 rows: n0, n1)" in shown_as(form, live(2))


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
def test_no_note_reason_or_warning_is_left_out(gateway, form):
    result = live(1)
    notes = [f"note {number} here" for number in range(20)]
    reasons = [f"reason {number} here" for number in range(20)]
    warnings = [f"caution {number} here" for number in range(20)]
    entry = replace(result.summary[0], reasons=reasons, warnings=warnings)
    text = shown_as(form, replace(result, notes=notes, summary=[entry]))
    assert [remark for remark in notes + reasons + warnings if remark not in text] == []


def test_details_make_way_for_warnings(gateway):
    gateway.respond = parity_model(wrong={0})
    result = live(4)
    outcomes = {"passed": 3, "invalid_output": 1}
    entry = replace(result.summary[0], warnings=list("abcdefghij"), unstable=["n0"], outcomes=outcomes, labels=None)
    lines = summary_lines(replace(result, summary=[entry]))
    assert lines[-2] == "  warning: j"
    assert lines[-1] == "  (2 more remarks in the report)"
