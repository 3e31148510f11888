import re

import pytest

from forge_lcdl import Err, GatewayFailure, SchemaFailure
from forge_lcdl.contracts_api import UnknownContractError, load_contract_spec
from forge_lcdl.core.failures import _KINDS
from forge_lcdl.repair import classify_failure, reduce_failure_to_repair

from support import ROOT, published_schema


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (Err(SchemaFailure("x")), "off_schema"),
        (GatewayFailure("x", "a kind of the user's own"), "gateway_error"),
        (ModuleNotFoundError("No module named 'x'"), "import_error"),
        (KeyError("x"), "exception"),
        ("E   SyntaxError: invalid syntax\nFAILED test_a.py", "syntax_error"),
        ("FAILED test_a.py::test_b\n1 failed in 0.1s", "test_failed"),
        ("E   Failed: Timeout (>1.0s)\n1 failed", "timeout"),
        ("a.py:3:1: F401 unused import", "lint_failed"),
        ("", "exception"),
    ],
)
def test_classification(failure, kind):
    assert classify_failure(failure) == kind


def test_every_kind_has_its_own_hint():
    hints = {reduce_failure_to_repair(GatewayFailure("x", kind)).hint for kind in _KINDS}
    assert len(hints) == len(_KINDS)


def test_every_kind_is_documented():
    row = published_schema("report")["properties"]["case_results"]["items"]["properties"]
    documented = set(re.findall(r"\w+", row["failure_kind"]["description"] + (ROOT / "docs/BENCHMARKS.md").read_text()))
    assert set(_KINDS) - {"stopped"} - documented == set()


@pytest.mark.parametrize("name", [("nope", "v1"), ("llm_enum_route", "v2"), ("../contracts/llm_enum_route", "v1")])
def test_an_unknown_contract(name):
    with pytest.raises(UnknownContractError, match="llm_boolean_gate v1"):
        load_contract_spec(*name)
