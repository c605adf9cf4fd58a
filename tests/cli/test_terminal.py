"""What is printed where a job has no terminal, no streams or no UTF-8."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from edgehaul import cli
from edgehaul.cli import reporting, terminal

pytestmark = pytest.mark.usefixtures("home")


def printing(code, redirections="", **variables):
    script = f'"$0" -c "$1" {redirections}'
    words = ["sh", "-c", script, sys.executable, f"from edgehaul.cli import terminal\n{code}"]
    return subprocess.run(words, env=os.environ | variables, capture_output=True, timeout=60)


def test_closed_streams_end_no_command():
    code = "terminal.say('a'); terminal.warn('b'); terminal.print_json({}); assert terminal.agrees('c') is None"
    assert printing(code, "<&- >&- 2>&-").returncode == 0


def test_a_letter_that_the_locale_lacks_is_escaped():
    done = printing(r"terminal.say('\xe9'); terminal.warn('\xe9')", LC_ALL="C", PYTHONUTF8="0", PYTHONIOENCODING="")
    assert (done.stdout, done.stderr) == (b"\\xe9\n", b"warning: \\xe9\n")


def test_a_warning_that_devices_share_is_printed_once(capsys):
    reporting.warn_of({"a": ["hot", "full"], "b": ["hot"], "c": []})
    assert capsys.readouterr().err == "warning: a, b: hot\nwarning: a: full\n"


@pytest.mark.parametrize("answered", [False, True])
def test_a_cancelled_job_leaves_one_document(request, monkeypatch, capsys, answered):
    def interrupted(**_):
        if answered:
            terminal.print_json({"ok": True})
        signal.raise_signal(signal.SIGTERM)

    request.addfinalizer(partial(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM)))
    terminal.json_printed.clear()
    monkeypatch.setattr(sys, "argv", ["deploy", "--json"])
    monkeypatch.setattr(cli, "app", interrupted)
    monkeypatch.setattr(cli, "_leave_at_once", sys.exit)
    monkeypatch.setattr(cli.gc, "freeze", lambda: None)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    with pytest.raises(SystemExit, match="130"):
        cli.main()
    assert json.loads(capsys.readouterr().out)["ok"] is answered
