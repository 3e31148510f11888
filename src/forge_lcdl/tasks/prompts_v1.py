"""Word version 1 of the built-in tasks' prompts for small models: short, in plain words, with worked examples.

Users' recordings depend on every character here. A better prompt is a new version, in a new file.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from forge_lcdl._util.json import dumps
from forge_lcdl.tasks.spec import Payload, example_turns
from forge_lcdl.tasks.templates import describe_fields
from forge_lcdl.types import Message


class Prompt:
    """Hold the wording of one built-in task. `system` and `question` each make a message's text from a payload."""

    def __init__(
        self,
        system: Callable[[Payload], str],
        question: Callable[[Payload], str],
        stock_examples: Sequence[tuple[Payload, Any]],
    ) -> None:
        self._system = system
        self.question = question
        self._stock_turns: list[Message] = []
        for given, output in stock_examples:
            self._stock_turns += example_turns(question(given), output)

    def opening(self, payload: Payload) -> list[Message]:
        """Build the system message, followed by the stock examples unless the user gave their own."""
        messages: list[Message] = [{"role": "system", "content": self._system(payload)}]
        if not payload.get("examples"):
            messages += [dict(turn) for turn in self._stock_turns]
        return messages


def _sections(*sections: tuple[str, Any]) -> str:
    return "\n\n".join(f"{title}:\n{_text(body)}" for title, body in sections if body is not None and body != "")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return dumps(value)


def _bullets(items: Any) -> str:
    if isinstance(items, str):
        return items
    if not isinstance(items, Mapping):
        return "\n".join(f"- {item}" for item in items or ())
    return "\n".join(f"- {name}: {meaning}" if meaning else f"- {name}" for name, meaning in items.items())


BOOLEAN_GATE = Prompt(
    system=lambda _: (
        "You answer a yes/no question from the given facts. Reply with one JSON object: "
        '"reason" (one short sentence), "yes" (true if the answer is yes, false if it is no) '
        'and "confidence" (0 to 1).'
    ),
    question=lambda payload: _sections(("Facts", payload["facts"]), ("Question", payload["question"])),
    stock_examples=[
        (
            {"facts": "Bags may weigh up to 20 kg. This bag weighs 12 kg.", "question": "Is the bag allowed?"},
            {"reason": "12 kg is within the limit of 20 kg, so the answer is yes.", "yes": True, "confidence": 0.9},
        ),
        (
            {"facts": "Members park for free. Ana is not a member.", "question": "Does Ana park for free?"},
            {"reason": "Ana is not a member, so the answer is no.", "yes": False, "confidence": 0.9},
        ),
        (
            {"facts": "The soup was cold and the waiter was rude.", "question": "Is this a complaint?"},
            {"reason": "The writer is unhappy with the meal, so the answer is yes.", "yes": True, "confidence": 0.9},
        ),
    ],
)


def _choices(payload: Payload, *, in_system: bool) -> list[tuple[str, Any]]:
    """Return the sections that list the labels and instructions, if they belong in this kind of message.

    If the user's examples all share the labels, the system message lists them once. Otherwise every question does.
    """
    inputs = [example["input"] for example in payload.get("examples", ())]
    shared = bool(inputs) and all(isinstance(given, str) or given.keys() <= {"text"} for given in inputs)
    if shared != in_system:
        return []
    return [("Labels", _bullets(payload["labels"])), ("Instructions", payload.get("instructions"))]


ENUM_ROUTE = Prompt(
    system=lambda payload: (
        "You choose the one label that best fits a text. Reply with one JSON object: "
        '"reason" (one short sentence), "label" (exactly one of the given labels) '
        f'and "confidence" (0 to 1).\n\n{_sections(*_choices(payload, in_system=True))}'
    ).rstrip(),
    # With the labels before the text, SmolLM2 360M gave the first label whatever the text said.
    question=lambda payload: (
        _sections(("Text", payload["text"]), *_choices(payload, in_system=False))
        + "\n\nWhich label fits the text best?"
    ),
    stock_examples=[
        (
            {"labels": ["sport", "weather", "cooking"], "text": "Simmer the onions for ten minutes."},
            {"reason": "It is about preparing food, so the label is cooking.", "label": "cooking", "confidence": 0.9},
        ),
        (
            {
                "labels": {
                    "travel": "trips and hotels",
                    "music": "songs and concerts",
                    "health": "illness and fitness",
                },
                "text": "The band played two encores.",
            },
            {"reason": "It is about a concert, so the label is music.", "label": "music", "confidence": 0.9},
        ),
    ],
)

_BOOKING = {
    "properties": {"guest": {"type": "string"}, "nights": {"type": "integer"}, "phone": {"type": ["string", "null"]}},
    "required": ["guest", "nights", "phone"],
}

EXTRACTION = Prompt(
    system=lambda _: (
        "You extract fields from a text. Reply with one JSON object that holds the listed fields. "
        "Copy each value from the text, and invent nothing."
    ),
    question=lambda payload: _sections(
        ("Extract", payload.get("schema_description")),
        ("Fields", describe_fields(payload.get("schema", {}))),
        ("Text", payload["text"]),
    ),
    stock_examples=[
        (
            {"schema": _BOOKING, "text": "Please book three nights for Ada Moss."},
            {"guest": "Ada Moss", "nights": 3, "phone": None},
        ),
        # Shown only the null, small models give null for such a field even where the text has it.
        (
            {"schema": _BOOKING, "text": "Two nights for Raj Rao, who is on 555-0142."},
            {"guest": "Raj Rao", "nights": 2, "phone": "555-0142"},
        ),
    ],
)

DECOMPOSITION = Prompt(
    system=lambda _: (
        'You split a problem into a few steps. Reply with one JSON object: "subproblems", a list of steps in order. '
        'Each step has "id" (s1, s2, ...), "description" (one short sentence) and "depends_on" '
        "(the ids of earlier steps that it needs; empty for the first step)."
    ),
    question=lambda payload: _sections(
        ("Problem", payload["problem"]),
        ("Constraints", _bullets(payload.get("constraints"))),
        ("Most steps allowed", payload.get("max_steps")),
    ),
    stock_examples=[
        (
            {"problem": "Paint a wooden fence."},
            {
                "subproblems": [
                    {"id": "s1", "description": "Buy paint.", "depends_on": []},
                    {"id": "s2", "description": "Sand the fence.", "depends_on": []},
                    {"id": "s3", "description": "Paint the fence.", "depends_on": ["s1", "s2"]},
                ]
            },
        ),
    ],
)


def _pack(*steps: dict[str, str]) -> dict[str, Any]:
    """Build a decision pack that runs these steps one after another, and then ends."""
    nodes: dict[str, Any] = {}
    previous: list[str] = []
    for number, step in enumerate(steps, 1):
        name = f"n{number}"
        nodes[name] = {**step, "depends_on": previous}
        previous = [name]
    nodes["end"] = {"type": "terminal", "depends_on": previous}
    return {"draft_pack": {"schema_version": 2, "nodes": nodes}}


DECISION_PACK = Prompt(
    system=lambda _: (
        'You plan a workflow. Reply with one JSON object: "draft_pack", with "schema_version" 2 and "nodes". '
        'Each node has a "type": "kernel" runs the task named by "task_id", "rank" orders results, '
        '"invoke_pack" runs another workflow, and "terminal" ends it. "depends_on" lists the earlier nodes '
        'that it needs. Use only the tasks that the goal needs. The last node is always "end", of type "terminal".'
    ),
    question=lambda payload: _sections(
        ("Available tasks", _bullets(payload.get("available_tasks"))), ("Goal", payload["goal"])
    ),
    stock_examples=[
        (
            {"goal": "Pick the nicest of five photos."},
            _pack({"type": "kernel", "task_id": "score_photos"}, {"type": "rank"}),
        ),
        (
            {"available_tasks": ["send_mail", "resize_image", "translate"], "goal": "Translate a note and mail it."},
            _pack({"type": "kernel", "task_id": "translate"}, {"type": "kernel", "task_id": "send_mail"}),
        ),
    ],
)
