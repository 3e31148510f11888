"""Keeps the run's secrets out of what pytest and its report plugins show of any test."""

import warnings
from collections.abc import Generator
from typing import Any

import pytest

from forge_lcdl._util.secrets import Redactor


class Masking:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._redactor:
            self._mask(report)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = str(warning_message.message)
        masked = self._redactor.excerpt(text)
        if masked != text:
            warning_message.message = masked

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        """pytest-json-report keeps its own copy of what a test printed and logged."""
        json_report.update(self._redactor.data(json_report, cut=True))

    def _mask(self, report: pytest.TestReport) -> None:
        mask = self._redactor.excerpt
        if isinstance(report.longrepr, tuple):
            path, line, skip_reason = report.longrepr
            report.longrepr = (path, line, mask(skip_reason))
        elif report.longrepr:
            text = str(report.longrepr)
            if mask(text) != text:
                report.longrepr = mask(text)
        if hasattr(report, "wasxfail"):
            report.wasxfail = mask(report.wasxfail)
        report.sections = [(title, mask(content)) for title, content in report.sections]
