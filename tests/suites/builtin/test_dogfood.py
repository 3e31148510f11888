import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import forge_lcdl
from forge_lcdl import Ok, SetupError, coding, context, contracts_api, repair
from forge_lcdl.benchmarks import get_suite
from forge_lcdl.coding import planner

from support import live, outcomes, run

pytestmark = pytest.mark.usefixtures("project")
SUITE = get_suite("lcdl_dogfood_alpha")


def failing():
    return {row.case_id: row.error for row in run(SUITE).case_results if not row.ok}


def test_the_probes_pass_and_need_no_gateway_even_when_live():
    result = live(SUITE, model=["a", "b"], repeat=2)
    assert outcomes(result) == ["passed"] * 6
    for row in result.case_results:
        assert row.model_id is None
        assert row.source is None
        assert row.attempts == 1


@pytest.mark.parametrize(
    ("probe", "module", "name", "breakage"),
    [
        (
            "contract_spec_load",
            contracts_api,
            "validate_contract_input",
            lambda real: lambda spec, payload: Ok(payload),
        ),
        ("contract_spec_load", contracts_api, "load_contract_spec", lambda real: lambda task: real("llm_enum_route")),
        (
            "context_pack",
            context,
            "build_context_pack",
            lambda real: lambda *args, budget_chars: real(*args, 2 * budget_chars),
        ),
        ("patch_unit_planning", planner, "validate_patch_unit", lambda real: Ok),
        ("patch_unit_planning", planner, "create_patch_units", lambda real: lambda *args: real(*args)[::-1]),
        ("failure_repair", repair, "classify_failure", lambda real: lambda failure: "exception"),
        ("failure_repair", repair, "reduce_failure_to_repair", lambda real: lambda f: replace(real(f), hint="Retry.")),
        ("proof_report", coding, "proof_report_to_dict", lambda real: lambda report: {**real(report), "ok": True}),
        ("proof_report", coding, "proof_report_to_markdown", lambda real: repr),
    ],
)
def test_a_probe_fails_when_what_it_probes_is_broken(monkeypatch, probe, module, name, breakage):
    monkeypatch.setattr(module, name, breakage(getattr(module, name)))
    assert list(failing()) == [probe]


@pytest.mark.parametrize(
    ("old", "new"), [('"title"', "title"), ('"v1"', '"v2"'), ('"type": "object"', '"type": "thing"'), (None, None)]
)
def test_the_contract_probe_reads_the_named_root(monkeypatch, old, new):
    package = shutil.copytree(Path(forge_lcdl.__file__).parent, Path("copy/src/forge_lcdl"))
    monkeypatch.setenv("FORGE_LCDL_DOGFOOD_ROOT", "copy")
    assert failing() == {}
    if old:
        contract = package / "contracts/decompose_problem/v1/contract.json"
        contract.write_text(contract.read_text().replace(old, new))
    else:
        shutil.rmtree(package / "contracts")
    assert ("decompose_problem" if old else "no contract.json") in failing()["contract_json"]


def test_a_root_that_is_no_checkout(monkeypatch):
    monkeypatch.setenv("FORGE_LCDL_DOGFOOD_ROOT", ".")
    with pytest.raises(SetupError, match=r"FORGE_LCDL_DOGFOOD_ROOT is \., which is not a checkout"):
        run(SUITE)
