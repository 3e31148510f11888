import pytest

from forge_lcdl import Ok, TaskSpec
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.core.exchange import LostCalls
from forge_lcdl.tasks.run import Conversation
from forge_lcdl.tasks.spec import UserTask
from forge_lcdl.types import ChatResult, ToolCall

TEXT = TaskSpec("t", prompt="Say {{ text }}")
STRUCTURED = TaskSpec("t", prompt="Say {{ text }}", output_schema={"type": "object"})
CALLS = [ToolCall("c1", "find", {})]


def asked(spec, *replies, examples=(), **options):
    chat = FakeChat().reply(*replies)
    exchange = Conversation(UserTask(spec), {"text": "hi", "examples": examples}, {}, len(replies), **options)
    return exchange.run(chat), chat.calls


@pytest.mark.parametrize(("reply", "text"), [("<think>Hm.</think> Hello.\n", "Hello."), ("42", "42")])
def test_a_text_task_returns_the_text_without_reasoning(reply, text):
    assert asked(TEXT, reply)[0] == Ok(text)


def test_a_text_task_asks_for_no_format():
    _, (call,) = asked(TEXT, "Hello.")
    assert call.messages == [{"role": "user", "content": "Say hi"}]
    assert "response_format" not in call.options


def test_examples_are_shown_as_plain_text():
    _, (call,) = asked(TEXT, "Hello.", examples=[{"input": "Say bye", "output": "Bye."}])
    assert call.messages[1] == {"role": "assistant", "content": "Bye."}


@pytest.mark.parametrize(
    ("reply", "kind", "reask"),
    [
        (" ", "empty", "Your reply was empty. Reply again with your answer."),
        ("<think>Hm.</think>", "empty", "Your reply was empty. Reply again with your answer."),
        (ChatResult(True, "Hel", "length"), "cut_off", "Your reply was cut off. Reply again, and keep it short."),
    ],
)
def test_bad_text_is_asked_again_in_its_own_words(reply, kind, reask):
    result, calls = asked(TEXT, reply, reply)
    assert result.error.kind == kind
    assert calls[1].messages[-1]["content"] == reask


@pytest.mark.parametrize("body", ["", "<think>Hm.</think>"])
@pytest.mark.parametrize(("spec", "output"), [(TEXT, ""), (STRUCTURED, None)])
def test_calls_alone_may_suffice(spec, output, body):
    assert asked(spec, ChatResult(True, body, tool_calls=CALLS), calls_suffice=True)[0] == Ok(output)


def test_calls_in_place_of_json_are_not_asked_again():
    result, calls = asked(STRUCTURED, ChatResult(True, "", tool_calls=CALLS), {})
    assert result.error.kind == "not_json"
    assert result.error.message == "the model called a tool instead of answering"
    assert len(calls) == 1


def test_lost_calls_leave_a_schema_tasks_reply_empty():
    result, _ = asked(STRUCTURED, ChatResult(True, "", tool_calls=LostCalls("lost")))
    assert result.error.kind == "empty"


@pytest.mark.parametrize(("spec", "calls_suffice"), [(TEXT, False), (STRUCTURED, True)])
def test_lost_calls_are_a_miss_where_they_matter(spec, calls_suffice):
    with pytest.raises(LookupError, match="lost"):
        asked(spec, ChatResult(True, "", tool_calls=LostCalls("lost")), calls_suffice=calls_suffice)


def test_calls_beside_text_are_not_read():
    assert asked(TEXT, ChatResult(True, "Hello.", tool_calls=LostCalls("lost")))[0] == Ok("Hello.")
