"""An option is declared once, and its flag, key, keyword and part in the identity follow from the declaration."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edgehaul import CompileOptions, ImageOptions, TuneOptions
from edgehaul.release.keywords import from_flags, from_keywords
from edgehaul.release.options import PushOptions
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.options import options_of

ROOT = Path(__file__).parents[2]
GENERATOR = ROOT / "scripts" / "keyword_types.py"
# For each file, the line that a new field is put before, and the field.
NEW_FIELDS = {
    "edgehaul/release/options.py": (
        "    require_check: bool",
        '    warm_up_s: float | None = CHECK.option("Warm up.", "SECONDS")\n',
    ),
    "edgehaul_core/manifest.py": (
        "    tuner_file: Optional[str]",
        '    lanes: Optional[int] = RUNTIME.option("Lanes.", "N", any_backend=True)\n',
    ),
}
PROBE = """
import json
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

from edgehaul.cli import app
from edgehaul.fleet.fleet_file import read_fleet_file
from edgehaul.release.keyword_types import ReleaseKeywords
from edgehaul.release.keywords import from_keywords
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_core.serialization import to_data

flags = ["--name", "net", "--warm-up", "2", "--lanes", "3"]
with mock.patch("edgehaul.registry.api.publish_with", side_effect=SystemExit) as publish:
    CliRunner().invoke(app, ["publish", "net.onnx", "oci://localhost/net:1", *flags], catch_exceptions=False)
Path("fleet.toml").write_text('[[model]]\\nfile = "net.onnx"\\ndevices = "local"\\nwarm-up = 2\\nlanes = 3')
(entry,) = read_fleet_file(Path("fleet.toml"), Inventory(Path("devices")))
options = from_keywords({"name": "net", "warm_up_s": 2.0, "lanes": 3}, ReleaseKeywords)
assert publish.call_args.args[2] == entry.push == options

identities = set()
for given in ({}, {"warm_up_s": 2.0}, {"lanes": 3}):
    with ReleaseBuilder("net.onnx", from_keywords(given), Home.from_environment()) as builder:
        identities.add(builder.identity())
print(json.dumps({
    "help": CliRunner().invoke(app, ["push", "--help"]).output,
    "identities": len(identities),
    "unset": from_keywords({}).identity_fields(),
    "refused": options.flags_that_change_a_release(),
    "stored": to_data(options.run),
    "demands": options.run.demands,
}))
"""


def test_one_new_field_gives_a_flag_a_key_a_keyword_and_an_identity(old, tmp_path):
    copy = tmp_path / "copy"
    for package in ("host/edgehaul", "agent/edgehaul_core"):
        shutil.copytree(ROOT / package, copy / Path(package).name)
    shutil.copy(old, copy / "net.onnx")
    for name, (before, field) in NEW_FIELDS.items():
        (copy / name).write_text((copy / name).read_text().replace(before, field + before, 1))
    for arguments in ([GENERATOR], ["-c", PROBE]):
        environment = {**os.environ, "PYTHONPATH": str(copy)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=copy, env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr

    seen = json.loads(done.stdout)
    sections = {section.split(":")[0]: section for section in seen.pop("help").split("\n\n")}
    assert "--warm-up SECONDS" in sections["Output check"] and "--lanes N" in sections["Runtime"]
    assert seen == {
        "identities": 3,
        "unset": from_keywords({}).identity_fields(),
        "refused": ["--name", "--warm-up", "run options"],
        "stored": {"lanes": 3},
        "demands": [],
    }


def test_the_typed_keywords_are_up_to_date():
    generator = runpy.run_path(str(GENERATOR))
    assert generator["FILE"].read_text(encoding="utf-8") == generator["source"](), "Run `make reference`."


@pytest.mark.parametrize("build", [from_flags, from_keywords])
def test_an_unknown_name_is_refused(build):
    with pytest.raises(TypeError, match=r"'thread'.*Did you mean 'threads'"):
        build({"thread": 2})


def test_a_flag_of_the_tuner_needs_tune():
    with pytest.raises(UsageError, match="--min-top1, --objective, --time-limit and --max-candidates need --tune"):
        from_flags({"min_top1": 0.9})


@pytest.mark.parametrize(
    ("keywords", "identity"),
    [
        ({"name": "n", "backend": "cpu", "require_check": True, "bwlimit_bytes_per_s": 2048}, {}),
        ({"compile": CompileOptions(atc_timeout_s=5), "params": "p", "source": "s", "plain_http": True}, {}),
        ({"compile": False, "check": False}, {"as_is": True, "check": False}),
        ({"tolerance": 0.0, "images": ImageOptions(mean=(1.0,))}, {"tolerance": 0.0, "images": {"mean": [1.0]}}),
        ({"threads": 2, "tuner_file": "t"}, {"run": {"threads": 2}}),
        ({"compile": CompileOptions(targets=["ARM"], opset=13)}, {"compile": {"targets": ["arm"], "opset": 13}}),
    ],
)
def test_the_identity_holds_only_what_was_set_and_changes_the_release(keywords, identity):
    assert from_keywords(keywords).identity_fields() == {"check": True, "compile": {}, **identity}


def test_the_identity_of_a_tuned_release_holds_the_default_time_limit():
    options = from_keywords({"tune": TuneOptions(min_top1=0.9), "inputs": {"x": [1.0]}})
    assert options.identity_fields()["tune"] == {"min_top1": 0.9, "time_limit_s": 300.0}


def test_a_file_enters_the_identity_by_its_content():
    declared = [each for kind in (PushOptions, CompileOptions, TuneOptions, ImageOptions) for each in options_of(kind)]
    files = [each for each in declared if each.type is Path and each.in_release]
    assert [each.flag for each in files if each.identity != "never" and not each.fingerprint] == []


def test_run_options_are_unset_by_default_so_that_older_agents_read_the_manifest():
    assert {each.default for each in options_of(RunOptions)} == {None}
