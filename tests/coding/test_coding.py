import pytest

from forge_lcdl import Ok
from forge_lcdl.coding import PatchUnitResult, proof_report_from_results, proof_report_to_dict, proof_report_to_markdown
from forge_lcdl.coding.planner import PatchUnit, create_patch_units, validate_patch_unit
from forge_lcdl.context import build_context_pack

from support import write


@pytest.fixture
def units(project):
    for name in ("lib/cart.js", "lib/cart.test.js", "README.md", "package.json"):
        write(f"repo/{name}", "cart")
    task = "Update the docs and tests of the cart"
    return create_patch_units(task, build_context_pack(task, "repo"))


def test_each_named_area_gets_a_unit_with_its_own_files(units):
    tests, docs = units
    assert tests.patch_id == "1-tests"
    assert tests.allowed_files == ("lib/cart.test.js",)
    assert docs.allowed_files == ("README.md",)


def test_files_outside_a_units_area_are_forbidden(units):
    tests, _ = units
    assert "lib/cart.js" in tests.forbidden_files


def test_the_test_command_follows_the_kind_of_project(units):
    tests, _ = units
    assert ("npm", "test") in tests.verification_commands


def test_a_planned_unit_is_valid(units):
    _, docs = units
    assert validate_patch_unit(docs) == Ok(docs)


def test_a_task_that_names_no_area_gets_one_general_unit():
    (unit,) = create_patch_units("Use the latest docker image")
    assert unit.patch_id == "1-general"
    assert validate_patch_unit(unit) == Ok(unit)


@pytest.mark.parametrize(
    ("allowed", "forbidden", "commands", "words"),
    [
        (["./src/a.py"], ["src\\a.py"], [], "both allowed and forbidden"),
        (["src/a.py"], ["src/*"], [], "both allowed and forbidden"),
        (["src/a.py"], ["src/"], [], "both allowed and forbidden"),
        (["a/../../b"], [], [], "outside the repository"),
        ([], [], [], "allowed_files is empty"),
        (["a"], [], ["pytest -q"], "list of arguments"),
    ],
)
def test_an_unsound_unit_is_refused(allowed, forbidden, commands, words):
    assert words in validate_patch_unit(PatchUnit("1", "Go", allowed, forbidden, [], commands)).error.message


@pytest.fixture
def report():
    passed = PatchUnitResult("1", True, ["a|b.py"])
    failed = PatchUnitResult("2", False, output="SyntaxError: <x>")
    return proof_report_from_results("Tidy", [passed, failed])


def test_only_a_failed_unit_has_a_failure_kind(report):
    rows = proof_report_to_dict(report)["results"]
    assert [row["failure_kind"] for row in rows] == [None, "syntax_error"]


def test_a_proof_report_as_markdown(report):
    lines = proof_report_to_markdown(report).splitlines()
    assert lines[0] == "# Not proved: Tidy"
    assert lines[-2] == r"| 1 | passed | a\|b.py |  |  |"
