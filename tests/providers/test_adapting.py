"""What a request holds, and how it changes when a gateway refuses a part of it."""

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import KEY, Http, answer, error, in_turn, live, outcomes, parity_model, parity_suite

GOOD = answer({"label": "even"})


def test_a_request_holds_few_fields(gateway):
    live(1)
    (call,) = gateway.calls
    assert set(call.body) == {"model", "messages", "max_tokens", "temperature", "response_format"}
    assert call.body["response_format"]["json_schema"]["strict"] is True
    assert call.headers["authorization"] == f"Bearer {KEY}"


def test_a_schema_is_sent_as_strict_only_if_it_qualifies(gateway):
    inner = {"type": "object", "properties": {"city": {"type": "string"}}, "additionalProperties": False}
    schema = {"type": "object", "properties": {"at": inner}, "required": ["at"], "additionalProperties": False}
    gateway.respond = in_turn(answer({"at": {}}))
    case = BenchmarkCase("a.b/c", "extract_schema_from_text", {"text": "x", "schema": schema})
    assert outcomes(live(BenchmarkSuite("s", cases=[case]))) == ["passed"]
    assert gateway.calls[0].body["response_format"]["json_schema"] == {"name": case.task_id, "schema": schema}


def fussy_model(call):
    """Refuses the token cap's older name, any temperature and both JSON modes."""
    if "max_tokens" in call.body:
        return error(400, "send max_completion_tokens, not max_tokens", param="max_tokens")
    if "temperature" in call.body:
        return error(400, "only 1 is available", param="temperature")
    if "response_format" in call.body:
        return Http(400, {"error": "response_format.type: use text"})
    return parity_model()(call)


def test_refusals_are_learned_once(gateway):
    gateway.respond = fussy_model
    assert live(10, jobs=1).passed == 10
    assert len(gateway.calls) == 14
    assert gateway.calls[2].body["response_format"]["type"] == "json_schema"
    assert gateway.calls[3].body["response_format"]["type"] == "json_object"
    assert "response_format" not in gateway.calls[4].body
    assert gateway.calls[-1].body["max_completion_tokens"] == 1024


def test_what_was_learned_is_reported(gateway):
    gateway.respond = fussy_model
    result = live(10, jobs=1)
    assert len(result.summary[0].adaptations) == 4
    assert result.config_snapshot["gateways"]["small"]["json_mode"] == "none"


def test_replies_to_adapted_requests_replay(gateway):
    gateway.respond = fussy_model
    live(10, jobs=1)
    resumed = live(10, resume=True)
    assert {row.source for row in resumed.case_results} == {"replay"}


def test_the_newer_cap_name_falls_back_to_the_older(gateway):
    refusal = Http(422, {"object": "error", "message": {"detail": [{"loc": ["body", "max_completion_tokens"]}]}})
    gateway.respond = in_turn(refusal, GOOD)
    assert live(parity_suite(1, params={"max_completion_tokens": 9})).passed == 1
    assert ["max_tokens" in call.body for call in gateway.calls] == [False, True]


def test_a_cap_that_is_refused_under_both_names_is_fatal(gateway):
    gateway.respond = in_turn(error(400, "unsupported: max_tokens, max_completion_tokens"))
    assert live(5, jobs=1).case_results[0].failure_kind == "rejected_field"
    assert len(gateway.calls) == 2


def test_a_complaint_about_the_word_json_changes_no_mode(gateway):
    gateway.respond = in_turn(error(400, "response_format json_object needs the word json", param="messages"))
    assert live(1).summary[0].adaptations == []
    assert len(gateway.calls) == 1


def test_only_the_field_that_an_error_blames_is_changed(gateway):
    gateway.respond = in_turn(error(400, "with max_tokens set, temperature must be 1", param="temperature"), GOOD)
    assert live(1).summary[0].adaptations == ["left out temperature, as it was refused"]


def test_only_one_call_at_a_time_finds_out_what_a_gateway_takes(gateway):
    def respond(call):
        for name in ("max_tokens", "temperature"):
            if name in call.body:
                return error(400, f"{name} is not supported", param=name)
        return parity_model()(call)

    gateway.respond = respond
    assert live(8, jobs=8).passed == 8
    assert len(gateway.calls) <= 8 + 8 + 1
