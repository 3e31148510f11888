"""Keeps the run's secrets out of what pytest shows of any test."""

from collections.abc import Generator

import pytest

from forge_lcdl._secrets import Redactor


class Masking:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._redactor:
            self._mask(report)
        return report

    def _mask(self, report: pytest.TestReport) -> None:
        mask = self._redactor.text
        is_skip_reason = isinstance(report.longrepr, tuple)
        if report.longrepr and not is_skip_reason:
            text = str(report.longrepr)
            if self._redactor.finds_any(text):
                report.longrepr = mask(text)
        report.sections = [(title, mask(content)) for title, content in report.sections]
