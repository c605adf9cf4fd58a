"""Tab, through the script that `--install-completion` gives bash."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from edgehaul import NotFoundError
from edgehaul.cli import app, candidates, completion
from edgehaul_core.endpoint import running_pid

ODD = 'my  net\'s "$(touch ran)" `touch ran` *!'


@pytest.fixture
def offered(home, monkeypatch):
    """What a shell is told for these words, the last of which is at the cursor."""

    def ask(*words, shell="bash"):
        monkeypatch.setenv("COMP_WORDS", "\n".join(["deploy", *words]))
        monkeypatch.setenv("COMP_CWORD", str(len(words)))
        monkeypatch.setenv("_TYPER_COMPLETE_ARGS", " ".join(["deploy", *words]))
        monkeypatch.setenv("_TYPER_COMPLETE_FISH_ACTION", "get-args")
        return completion.SHELLS[f"complete_{shell}"](typer.main.get_command(app), {}, "deploy", "").complete()

    return ask


def words_of(text, folder):
    """As a shell reads them."""
    done = subprocess.run(["bash", "-c", f"printf '%s\\n' {text}"], cwd=folder, capture_output=True, text=True)
    assert not (folder / "ran").exists()
    return done.stdout.splitlines()


def test_commands_flags_devices_groups_and_back_ends_complete(home, offered):
    (home / "devices" / "pi.toml").write_text('groups = ["line-a", "line b"]')
    (home / "devices" / "broken.toml").write_text("=")
    (home / "devices" / "two\nlines.toml").touch()
    assert offered("roll").split() == ["rollouts", "rollback"]
    assert offered("device", "a") == "add"
    assert offered("push", "--can") == "--canary"
    assert offered("push", "-d", "").split() == ["broken", "local", "pi"]
    assert offered("push", "--device", "=", "p") == offered("device", "remove", "p") == "pi"
    assert offered("push", "--device=p", shell="fish") == "--device=pi"
    assert offered("status", "--group", "").splitlines() == [r"line\ b", "line-a"]
    assert offered("push", "--backend", "asc").split() == ["ascend", "ascend-sim"]
    assert offered("run", "") == offered("run", "-d", "absent", "") == offered("run", "-g", "absent", "") == ""
    assert not list(home.glob("agents/*")), "completion started an agent"


def test_models_complete_as_text_and_a_frozen_device_is_left_out(board, old, offered, tmp_path, monkeypatch):
    board.push(old, name=ODD, compile=False, check=False)
    with pytest.raises(NotFoundError) as mistyped:
        board.history(ODD.replace("net", "nte"))
    assert mistyped.value.hint == f"Did you mean {ODD!r}?"

    monkeypatch.setattr(candidates, "_FIRST_ANSWER_S", 60)
    assert words_of(offered("run", "-d", "board", r"my\ "), tmp_path) == [ODD]
    for quote in "'\"":
        assert words_of(quote + offered("run", f"{quote}my "), tmp_path) == [ODD]
    for_zsh = " ".join(offered("run", "my", shell="zsh").split())
    assert words_of(for_zsh.partition("compadd --")[2], tmp_path) == [ODD]

    monkeypatch.setattr(candidates, "_FIRST_ANSWER_S", 0.05)
    pid = running_pid(board.store)
    os.kill(pid, signal.SIGSTOP)
    try:
        assert offered("run", "-d", "board", "") == ""
    finally:
        os.kill(pid, signal.SIGCONT)


def test_bash_completes_through_the_installed_script(home):
    (home / "devices" / "pi.toml").write_text('groups = ["line *"]')
    deploy = shlex.quote(str(Path(sys.executable).with_name("deploy")))
    script = f"""
        source <(_DEPLOY_COMPLETE=source_bash {deploy})
        COMP_WORDS=(deploy list --group li) COMP_CWORD=3
        _deploy_completion {deploy}
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("line\\ \\*\n", "")
