import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge_lcdl import Err, Ok
from forge_lcdl.tasks.answers import read_reply, without_reasoning

SCHEMA = {"type": "object", "required": ["n"]}
ONE = '{"n": 1}'

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.text()
    | st.sampled_from(["</think>", "```", "}", "["]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)
answers = st.builds(lambda value: {"n": value}, values)
prose = st.text(st.sampled_from("abc .,:'\"!\n"), max_size=20)


@pytest.mark.parametrize(
    "reply",
    [
        f"\ufeff{ONE}",
        f"```json\r\n{ONE}\r\n```",
        f"As [1] says, {ONE}.",
        f"Oh no :-[ but here: {ONE}",
        f"Use {{braces}} like so: {ONE}",
        f'{ONE} or, the same, {{"n": 1.0}}',
        f'Not {{"other": 2}} but {ONE}',
        f'<think>{{"n": 2}}</think>{ONE}',
        f'so {{"n": 2 hmm </think>{ONE}',
        f'{ONE}<think>or {{"n": 2}}',
        f'```json\n{{"n": \n```\nSorry:\n```json\n{ONE}\n```',
    ],
)
def test_finds_the_one_answer(reply):
    assert read_reply(reply, SCHEMA) == Ok({"n": 1})


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("", "empty"),
        (" \n ", "empty"),
        ("no", "not_json"),
        ("{'n': 1}", "not_json"),
        ('{"n": 1,}', "not_json"),
        ('{"n": 12', "not_json"),
        ('{"n": NaN}', "not_json"),
        ('{"n": 1e999}', "not_json"),
        ('{"n": 1, "n": 1}', "not_json"),
        ('{"n": "\\ud800"}', "not_json"),
        ('{"n": ' + "[" * 101 + "]" * 101 + "}", "not_json"),
        (f"<think>{ONE}", "not_json"),
        (f"{ONE}</think>", "not_json"),
        (f"{{draft: {ONE}}}", "not_json"),
        (f"{{'draft': {ONE}", "not_json"),
        (f"[{ONE}, oops", "not_json"),
        (f"[{ONE}]", "off_schema"),
        (f'Here: {{"outer": {ONE}}}', "off_schema"),
        (json.dumps(ONE), "off_schema"),
        (f'{ONE} {{"n": true}}', "ambiguous"),
    ],
)
def test_refuses_to_guess(reply, kind):
    assert read_reply(reply, SCHEMA).error.kind == kind


def test_a_reply_at_the_token_cap_counts_only_if_it_is_whole():
    assert read_reply(ONE, SCHEMA, cut_off=True) == Ok({"n": 1})
    assert read_reply(f"{ONE} But wait", SCHEMA, cut_off=True).error.kind == "cut_off"
    assert read_reply("", SCHEMA, cut_off=True).error.kind == "cut_off"


def test_a_bare_value_counts_only_when_it_stands_alone():
    assert read_reply("<think>41?</think>\n42", {"type": "integer"}) == Ok(42)
    assert read_reply("```json\n42\n```", {"type": "integer"}) == Ok(42)
    assert isinstance(read_reply("about 42", {"type": "integer"}), Err)


@pytest.mark.parametrize("piece", ["{", "[ a", "{a}", '{"', '{"a </think>', "<think></think>", "```\n"])
def test_a_huge_hostile_reply_is_refused(piece):
    assert isinstance(read_reply(piece * 100_000, SCHEMA), Err)


@given(answers, prose, prose, st.sampled_from(["{}", "```json\n{}\n```", '<think>{{"n": 0}}</think>{}']))
def test_an_answer_survives_its_wrapping(answer, before, after, wrapping):
    text = f"Well {before}{wrapping.format(json.dumps(answer, ensure_ascii=False))}{after}"
    assert read_reply(text, SCHEMA) == Ok(answer)


@given(answers, st.data())
def test_nothing_is_taken_from_a_cut_value(inner, data):
    text = json.dumps({"n": [inner, inner]}).replace("</think>", "")
    assert isinstance(read_reply(text[: data.draw(st.integers(0, len(text) - 1))], SCHEMA), Err)


@given(st.text(st.sampled_from('{}[]":,n1 \\\n`<>/think')))
def test_any_text_gives_a_result_that_fits(text):
    result = read_reply(text, SCHEMA)
    assert isinstance(result, Err) or "n" in result.value


REASONING = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final <|constrain|>json<|message|>"),
]


@pytest.mark.parametrize(("opening", "closing"), REASONING)
class TestReasoning:
    def test_a_draft_is_not_the_answer(self, opening, closing):
        assert read_reply(f'{opening}{{"n": 2}}{closing}{ONE}', SCHEMA) == Ok({"n": 1})

    def test_the_opening_tag_may_be_missing(self, opening, closing):
        assert read_reply(f'{{"n": 2}} or {{"n": {closing}{ONE}', SCHEMA) == Ok({"n": 1})

    def test_unclosed_reasoning_holds_no_answer(self, opening, closing):
        assert read_reply(f"{opening}{ONE}", SCHEMA).error.kind == "not_json"

    def test_a_scalar_may_follow(self, opening, closing):
        assert read_reply(f"{opening}2{closing}1", {}) == Ok(1)

    def test_it_is_dropped_from_text(self, opening, closing):
        assert without_reasoning(f"{opening}Hmm.{closing}\nYes.") == "Yes."

    def test_a_tag_in_a_value_is_kept(self, opening, closing):
        reply = f'Here: {{"n": "{opening}{closing}"}}'
        assert without_reasoning(reply) == reply


def test_text_around_reasoning_is_kept():
    assert without_reasoning("Yes, <think>hmm</think>it is.<think>Or") == "Yes, it is."


def test_the_end_of_a_turn_closes_no_reasoning():
    assert read_reply(f"{ONE}<|end|>", SCHEMA) == Ok({"n": 1})
