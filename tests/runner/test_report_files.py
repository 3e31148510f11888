"""The files that a run writes."""

import errno
import json
from dataclasses import replace
from pathlib import Path

import jsonschema_rs
import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import (
    read_suite_result_json,
)

from support import (
    live,
    one_case,
    parity_model,
    published_schema,
    report,
    run,
    write,
)

pytestmark = pytest.mark.usefixtures("project")

AWKWARD_REPORT = Path("new/folder/out.json")


@pytest.fixture
def awkward_result(project):
    """Runs a case with long text, control characters and half a surrogate pair, and writes AWKWARD_REPORT."""
    long = "é" * 5000
    return run(one_case(input={"text": long}, fake=f"{long}\n\x1b\ud800"), out=str(AWKWARD_REPORT))


def test_the_report_is_sorted_and_ends_its_line(awkward_result):
    data = report(AWKWARD_REPORT)
    assert json.dumps(data) == json.dumps(data, sort_keys=True)
    assert AWKWARD_REPORT.read_text("utf-8").endswith("}\n")


def test_the_report_fits_its_schema(awkward_result):
    data = report(AWKWARD_REPORT)
    jsonschema_rs.validate(published_schema("report"), data)
    assert set(data) == set(published_schema("report")["properties"])


def test_long_text_is_cut_in_the_report(awkward_result):
    (row,) = report(AWKWARD_REPORT)["case_results"]
    for key in ("input", "raw_output"):
        assert len(row[key].encode()) <= 4096
        assert row[key].endswith("é…[cut]")
    assert len(row["output_summary"]) == 240


def test_the_report_reads_back_as_the_result(awkward_result):
    assert read_suite_result_json(str(AWKWARD_REPORT)) == awkward_result


def test_an_older_report_is_replaced_as_cases_start(gateway):
    live(1, out="out.json", markdown="out.md")
    meanwhile = {}

    def respond(call):
        meanwhile["report"] = report()
        meanwhile["markdown"] = Path("out.md").read_text()
        return parity_model()(call)

    gateway.respond = respond
    live(1, out="out.json", markdown="out.md")
    assert meanwhile["report"]["complete"] is False
    assert meanwhile["report"]["verdict"] == "incomplete"
    assert meanwhile["report"]["not_run"] == 1
    assert meanwhile["markdown"].startswith("## INCOMPLETE")


@pytest.mark.parametrize(
    "options", [{"out": "folder"}, {"out": "file/out.json"}, {"out": "a", "html": "a"}, {"out": "r", "recording": "r"}]
)
def test_a_path_that_cannot_be_written_is_refused_before_any_call(gateway, options):
    Path("folder").mkdir()
    write("file", "")
    with pytest.raises(SetupError, match="write"):
        live(1, **options)
    assert gateway.calls == []


def test_a_full_disk_leaves_no_older_green_report(gateway, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    live(1, out="reports/out.json")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(SetupError, match="No space left"):
        live(1, out="reports/out.json")
    assert list(Path("reports").iterdir()) == []


def test_a_suites_id_cannot_steer_its_report_elsewhere():
    run(replace(one_case(fake="x"), suite_id="../up"), out="reports/{suite}.json")
    assert [path.name for path in Path("reports").iterdir()] == ["%2E.%2Fup.json"]
