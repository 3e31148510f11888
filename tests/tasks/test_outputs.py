import json

import pytest

from forge_lcdl import Ok
from forge_lcdl.repair import reduce_failure_to_repair
from forge_lcdl.tasks.answers import read_reply

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFTS = [{}, DRAFT_7, {"$schema": "https://json-schema.org/draft/2019-09/schema"}]
DATE = {"type": "string", "format": "date"}
NULL = {"type": "null"}
PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}}


def read(field, value, draft=()):
    return read_reply(json.dumps({"v": value}), {**dict(draft), "properties": {"v": field}})


@pytest.mark.parametrize("draft", DRAFTS)
@pytest.mark.parametrize("field", [DATE, {"anyOf": [DATE, NULL]}])
@pytest.mark.parametrize("value", ["next week", "2025-02-30"])
def test_a_bad_date_is_invalid(draft, field, value):
    assert read(field, value, draft).error.kind == "off_schema"


@pytest.mark.parametrize("draft", DRAFTS)
def test_a_good_date_is_valid(draft):
    assert read(DATE, "2024-02-29", draft) == Ok({"v": "2024-02-29"})


def test_an_old_draft_still_tells_formats_apart():
    assert read({"oneOf": [DATE, {"format": "date-time"}]}, "2024-02-29", DRAFT_7) == Ok({"v": "2024-02-29"})


@pytest.mark.parametrize("draft", DRAFTS)
@pytest.mark.parametrize("field", [{"format": "email"}, {"anyOf": [{"type": "string", "format": "email"}, NULL]}])
def test_another_format_is_enforced_under_every_draft(draft, field):
    assert read(field, "x", draft).error.kind == "off_schema"
    assert read(field, "a@example.com", draft) == Ok({"v": "a@example.com"})


def test_a_format_of_the_users_own_is_not_enforced():
    assert read({"format": "postcode"}, "x") == Ok({"v": "x"})


@pytest.mark.parametrize(("offered", "given"), [("caf\xe9", "cafe\u0301"), ("cafe\u0301", "caf\xe9")])
def test_a_label_is_returned_as_it_was_offered(offered, given):
    field = {"items": {"anyOf": [{"enum": ["tea", offered]}, NULL]}}
    assert read(field, [given, "tea"]) == Ok({"v": [offered, "tea"]})


def test_another_accent_is_another_label():
    assert read({"enum": ["caf\xe9"]}, "cafe\u0300").error.kind == "off_schema"


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_an_error_in_a_branch_names_the_field(keyword):
    failure = read({keyword: [NULL, PERSON]}, {"age": "40"}).error
    assert failure.message == 'v.age: must be a whole number, not "40"'


def test_the_branch_with_the_right_tag_is_the_one_named():
    cat = {"properties": {"kind": {"const": "cat"}}}
    dog = {"properties": {"kind": {"const": "dog"}}, "required": ["age", "name"]}
    assert '"age" is missing' in read({"oneOf": [cat, dog]}, {"kind": "dog"}).error.message


def test_the_reask_keeps_its_recorded_words():
    repair = reduce_failure_to_repair(read({"anyOf": [PERSON, NULL]}, {"age": "40"}))
    assert repair.reask == (
        "Your reply did not fit the required format: v: must be what the schema's anyOf allows, "
        'not {"age": "40"}. Reply again with only the corrected JSON.'
    )


def test_a_pattern_that_gives_up_is_explained():
    sentence = "The customer was charged twice for the March subscription renewal."
    failure = read({"pattern": r"^(?=T)(\w+\s?)+\1$"}, sentence).error
    assert failure.message.startswith("v: the schema's pattern gave up on ")
