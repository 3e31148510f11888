"""Define `cheap_model_baseline`, which has one case for each built-in task."""

from typing import Any

from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite


def _step_about(pattern: str) -> dict[str, Any]:
    return {"$contains": {"description": {"$regex": f"(?i){pattern}"}}}


def _ancestors(graph: dict[str, list[str]], node: str) -> set[str]:
    found: set[str] = set()
    waiting = list(graph[node])
    while waiting:
        need = waiting.pop()
        if need not in found:
            found.add(need)
            waiting += graph[need]
    return found


def publishes_after_testing(output: Any, case: BenchmarkCase) -> bool:
    """Check that a step that publishes depends, however indirectly, on one that tests."""
    steps = output["subproblems"]
    graph = {step["id"]: step["depends_on"] for step in steps}
    testing = {step["id"] for step in steps if "test" in step["description"].lower()}
    return any(testing & _ancestors(graph, step["id"]) for step in steps if "publish" in step["description"].lower())


def routes_after_extracting(output: Any, case: BenchmarkCase) -> bool:
    """Check that the node that routes depends, however indirectly, on the one that extracts."""
    nodes = output["draft_pack"]["nodes"]
    graph = {name: node.get("depends_on", []) for name, node in nodes.items()}

    def waits_for(key: str, value: str, task: str) -> bool:
        waiting = [name for name, node in nodes.items() if node.get(key) == value]
        return any(nodes[need].get("task_id") == task for name in waiting for need in _ancestors(graph, name))

    return waits_for("task_id", "route_ticket", "extract_order") and waits_for("type", "terminal", "route_ticket")


SUITE = BenchmarkSuite(
    suite_id="cheap_model_baseline",
    name="Cheap model baseline",
    cases=[
        BenchmarkCase(
            case_id="gate_late_refund",
            task_id="llm_boolean_gate",
            input={
                "facts": "Refunds are given within 30 days of purchase. This purchase was made 45 days ago.",
                "question": "Can this purchase be refunded?",
            },
            expect={"yes": False},
            fake={"reason": "45 days is past the 30-day limit.", "yes": False, "confidence": 0.95},
        ),
        BenchmarkCase(
            case_id="route_double_charge",
            task_id="llm_enum_route",
            input={
                "text": "My card was charged twice this month.",
                "labels": ["bug", "billing", "shipping", "account"],
            },
            expect={"label": "billing"},
            fake={"reason": "It is about a payment.", "label": "billing", "confidence": 0.95},
        ),
        BenchmarkCase(
            case_id="extract_order",
            task_id="extract_schema_from_text",
            input={
                "text": "Priya Nair ordered 4 desk lamps, to be delivered to Leeds.",
                "schema": {
                    "type": "object",
                    "properties": {
                        "customer": {"type": "string"},
                        "quantity": {"type": "integer"},
                        "city": {"type": "string"},
                    },
                    "required": ["customer", "quantity", "city"],
                },
            },
            expect={"customer": "Priya Nair", "quantity": 4, "city": "Leeds"},
            fake={"customer": "Priya Nair", "quantity": 4, "city": "Leeds"},
        ),
        BenchmarkCase(
            case_id="decompose_release",
            task_id="decompose_problem",
            input={"problem": "Release a library: build it, test it, and publish it once it passes.", "max_steps": 5},
            expect={"subproblems": _step_about("buil[dt]")},
            check=publishes_after_testing,
            fake={
                "subproblems": [
                    {"id": "s1", "description": "Build the library.", "depends_on": []},
                    {"id": "s2", "description": "Test the build.", "depends_on": ["s1"]},
                    {"id": "s3", "description": "Publish the library.", "depends_on": ["s2"]},
                ]
            },
        ),
        BenchmarkCase(
            case_id="plan_triage",
            task_id="plan_decision_pack",
            input={
                "goal": "Extract the order from a support ticket, then route the ticket to a team.",
                "available_tasks": ["route_ticket", "translate_text", "extract_order"],
            },
            expect={"draft_pack": {"schema_version": 2}},
            check=routes_after_extracting,
            fake={
                "draft_pack": {
                    "schema_version": 2,
                    "nodes": {
                        "n1": {"type": "kernel", "task_id": "extract_order", "depends_on": []},
                        "n2": {"type": "kernel", "task_id": "route_ticket", "depends_on": ["n1"]},
                        "end": {"type": "terminal", "depends_on": ["n2"]},
                    },
                }
            },
        ),
    ],
)
