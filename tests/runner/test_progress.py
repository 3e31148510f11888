"""The progress line. Each run's gateway holds a call until the line that the test waits for has been shown."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from conftest import LIMITS

from support import error, in_turn, live, parity_cases, parity_model, write, write_suite

PYTEST = ["pytest", "parity.lcdl.json", "--live", "--lcdl-jobs=1"]
RUNNER = ["forge_lcdl.benchmarks.runner", "--suite=parity.lcdl.json", "--live", "--lcdl-jobs=1"]
PRICE = "[tool.lcdl.models.small]\nprice = {input = 10000, output = 0}\n"  # A call costs $0.50.
HALFWAY = r"lcdl: 4/8 done, 75% pass, \$2\.00 spent, \d:\d\d:\d\d left"
GIVES_THE_ROW_BACK = "\x1b[r\x1b8\x1b[J"


class Watched:
    def __init__(self, process, screen):
        self.process, self.screen, self.printed = process, screen, ""

    def shows(self, pattern):
        start = len(self.printed)
        while not re.search(pattern, self.printed[start:]):
            assert self._read(), self.printed

    def ends(self):
        while self._read():
            pass
        return self.process.wait()

    def _read(self):
        assert select.select([self.screen], [], [], 60)[0], self.printed
        try:
            data = os.read(self.screen.fileno(), 65536)
        except OSError:  # Linux reports a terminal's end so.
            return False
        self.printed += data.decode(errors="replace")
        return bool(data)


@contextmanager
def watching(command, columns=None):
    """Run a module on a terminal that has so many columns, or else into a pipe."""
    ours, theirs = pty.openpty() if columns else os.pipe()
    if columns:
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 20, columns, 0, 0))
    module, name = LIMITS["progress_every"].rsplit(".", 1)
    start = f"import runpy, {module} as m; m.{name} = 0.05; runpy.run_module({command[0]!r}, run_name='__main__')"
    streams = {"stdin": theirs if columns else subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    process = subprocess.Popen([sys.executable, "-c", start, *command[1:]], **streams)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as screen, process:
        try:
            yield Watched(process, screen)
        finally:
            process.kill()


@pytest.fixture
def held(gateway, monkeypatch):
    """Eight cases, of which one is answered wrongly, and the fifth not until this event is set."""
    monkeypatch.setenv("TERM", "xterm")
    write_suite(8, gate={"min_pass_rate": 0.5})
    write("pyproject.toml", PRICE)
    released, model = threading.Event(), parity_model(wrong={1})
    gateway.respond = lambda call: (len(gateway.calls) <= 4 or released.wait()) and model(call)
    yield released
    released.set()


@pytest.mark.parametrize("command", [PYTEST, [*PYTEST, "-s"], RUNNER], ids=["pytest", "-s", "runner"])
def test_a_terminal_has_the_line_on_its_last_row_until_the_end(held, command):
    with watching(command, columns=80) as run:
        run.shows(r"\x1b\[20;1H.*" + HALFWAY)
        held.set()
        assert run.ends() == 0
    assert "lcdl: " not in run.printed.rpartition(GIVES_THE_ROW_BACK)[2]


def test_a_narrow_window_cuts_the_line_and_ctrl_c_gives_the_row_back(held):
    with watching(PYTEST, columns=25) as run:
        run.shows("lcdl: 4/8 done, 75% pass…")
        run.process.send_signal(signal.SIGINT)
        assert run.ends() == pytest.ExitCode.INTERRUPTED
    assert GIVES_THE_ROW_BACK in run.printed.rpartition("75% pass…")[2]
    assert "\x1b[?25l" not in run.printed


def test_the_debugger_gets_the_whole_window_and_the_line_comes_back(held):
    write("conftest.py", "def pytest_runtest_call(item):\n    if 'n0' in item.name:\n        breakpoint()")
    with watching(PYTEST, columns=80) as run:
        run.shows(r"\(Pdb\)")
        assert run.printed.count("\x1b[1;19r") == run.printed.count(GIVES_THE_ROW_BACK)
        os.write(run.screen.fileno(), b"continue\n")
        run.shows(HALFWAY)


@pytest.mark.parametrize("flag", ["-q", "--capture=sys", "-n2"])
def test_a_log_gets_plain_whole_lines_that_no_test_captures(held, flag):
    with watching([*PYTEST, flag, "-rA", "--junitxml=junit.xml", "-o", "junit_logging=all"]) as run:
        run.shows(r"(?m)^lcdl: [1-4]/8 done, \d+% pass, \$2\.00 spent, \S+ left\n")
        held.set()
        assert run.ends() == 0
    assert not re.search("[\r\x1b]|Captured", run.printed)
    assert "/8 done" not in Path("junit.xml").read_text()


def test_a_verbose_log_keeps_each_result_beside_its_test(held):
    with watching([*PYTEST, "-v"]) as run:
        run.shows(HALFWAY)
        held.set()
        run.ends()
    assert len(re.findall(r"(?m)^parity\S+ (PASSED|XFAIL).*%\]$", run.printed)) == 8


def test_skipped_cases_leave_the_total_and_an_unknown_cost_is_not_zero(held):
    write("pyproject.toml", "")
    write("conftest.py", "import pytest\ndef pytest_runtest_setup(item):\n    if 'n0' in item.name: pytest.skip()")
    with watching(PYTEST) as run:
        run.shows("lcdl: 4/7 done, 75% pass, cost unknown, ")
    assert "$" not in run.printed


def test_a_stopped_model_leaves_the_total(held, gateway):
    write_suite(parity_cases(8), models=["gone", "small"])
    gateway.respond = lambda call: (
        error(404, "no such model", code="model_not_found")
        if call.body["model"] == "gone"
        else (call.number < 4 or held.wait()) and parity_model()(call)
    )
    with watching(RUNNER) as run:
        run.shows("lcdl: 5/9 done, 80% pass")


def test_a_pause_counts_down_under_a_frozen_clock(held, gateway):
    write("conftest.py", "import time\ndef pytest_runtest_setup():\n    time.monotonic = time.time = lambda: 0.0")
    gateway.respond = in_turn(error(429, "slow down", headers=[("Retry-After", "100")]))
    with watching(PYTEST) as run:
        run.shows(r"lcdl: 0/8 done, paused 9\d s for a rate limit\n")


def test_a_closed_pipe_does_not_end_the_run(held):
    with watching([*RUNNER, "--out=out.json"]) as run:
        run.shows(HALFWAY)
        run.screen.close()
        held.set()
        run.process.wait()
    assert '"verdict": "pass"' in Path("out.json").read_text()


@pytest.mark.parametrize(
    ("command", "status"), [([*PYTEST, "-p", "no:terminal"], 0), (RUNNER[:2], 1)], ids=["no terminal", "offline"]
)
def test_some_runs_have_no_line(held, command, status):
    held.set()
    with watching(command) as run:
        assert run.ends() == status
    assert "lcdl: " not in run.printed
    assert "Traceback" not in run.printed


def test_a_run_from_python_is_silent(gateway, set_limits, capfd):
    set_limits(progress_every=0.001)
    assert live(8).passed == 8
    assert capfd.readouterr() == ("", "")
