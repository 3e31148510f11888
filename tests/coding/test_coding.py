import pytest

from forge_lcdl import Ok
from forge_lcdl.coding import PatchUnitResult, proof_report_from_results, proof_report_to_dict, proof_report_to_markdown
from forge_lcdl.coding.planner import PatchUnit, create_patch_units, validate_patch_unit
from forge_lcdl.context import build_context_pack

from support import write


def test_units_follow_the_task_and_the_repository(project):
    for name in ("lib/cart.js", "lib/cart.test.js", "README.md", "package.json"):
        write(f"repo/{name}", "cart")
    task = "Update the docs and tests of the cart"
    tests, docs = create_patch_units(task, build_context_pack(task, "repo"))
    assert (tests.patch_id, tests.allowed_files, docs.allowed_files) == (
        "1-tests",
        ("lib/cart.test.js",),
        ("README.md",),
    )
    assert "lib/cart.js" in tests.forbidden_files
    assert ("npm", "test") in tests.verification_commands
    assert validate_patch_unit(docs) == Ok(docs)


def test_a_task_that_names_no_area_gets_one_general_unit():
    (unit,) = create_patch_units("Use the latest docker image")
    assert (unit.patch_id, validate_patch_unit(unit)) == ("1-general", Ok(unit))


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


def test_a_proof_report():
    report = proof_report_from_results(
        "Tidy", [PatchUnitResult("1", True, ["a|b.py"]), PatchUnitResult("2", False, output="SyntaxError: <x>")]
    )
    assert [row["failure_kind"] for row in proof_report_to_dict(report)["results"]] == [None, "syntax_error"]
    lines = proof_report_to_markdown(report).splitlines()
    assert (lines[0], lines[-2]) == ("# Not proved: Tidy", r"| 1 | passed | a\|b.py |  |  |")
