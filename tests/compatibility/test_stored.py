"""What any release stored opens whole."""

import base64
import json
import subprocess
from dataclasses import replace

import pytest

import edgehaul
from compatibility.stored import RELEASES, files_of, read_tuner_file, versions
from edgehaul.client.pki import certificates
from edgehaul.client.pki.authority import Authority
from edgehaul.client.pki.credentials import Credentials
from edgehaul.compiler.lineage import read_lineage
from edgehaul.fleet.fleet_file import read_fleet_file
from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.registry.edition_log import EditionLog
from edgehaul.registry.signing import signing_key
from edgehaul.release.tuning_metadata import read_check, read_tuning_metadata
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import autostart
from edgehaul_agent.follower.subscription_store import SubscriptionStore
from edgehaul_agent.store.identity import Identity
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import Network
from edgehaul_core.pki import keys
from edgehaul_core.registry.address import OciReference
from edgehaul_core.registry.subscription import Enrolment
from support import tools
from support.board import deploy_json
from support.following import reaches
from support.models import X


@pytest.fixture(params=versions())
def release(request, open_release):
    return open_release(request.param)


def cut_to(then, now):
    """`now`, less the keys that were added since `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: cut_to(then[key], value) for key, value in now.items() if key in then}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(cut_to, then, now))
    return then if isinstance(then, float) and now == pytest.approx(then) else now


def assert_same_answers(release, part):
    for line, then in release.record["answers"][part].items():
        assert cut_to(then, deploy_json(*line.split())) == then, line


def factor_of(device, name="net"):
    return float(device.run(name, {"x": X})["y"][0, 0])


def test_this_version_has_its_folder():
    assert edgehaul.__version__ in versions(), "run `python scripts/fixtures`"


def test_git_keeps_every_file_as_it_is():
    if not (tools.ROOT / ".git").exists():
        pytest.skip("this is no git checkout")

    def git(*words):
        paths = "\n".join(files_of(RELEASES))
        command = [tools.program("git"), "-c", "safe.directory=*", *words, "--stdin"]
        return subprocess.run(command, input=paths, cwd=RELEASES, capture_output=True, text=True).stdout.splitlines()

    assert not git("check-ignore", "--no-index")
    assert git("check-attr", "text") == [f"{path}: text: unset" for path in files_of(RELEASES)]


def test_a_store_serves_rolls_back_and_knows_its_pushes(release):
    record = release.record
    assert_same_answers(release, "store")
    with edgehaul.connect("board") as board:
        status = board.status()
        assert status.agent.device_id == record["device_ids"]["board"]
        assert {model.name: model.state for model in status.models} == {"net": "serving", "idle": "unloaded"}
        assert not [reason for reason in status.reasons if "damaged" in reason]
        assert factor_of(board) == 3
        log = deploy_json("logs", "-d", "board", "--lines", "10000")["devices"][0]["lines"]
        assert cut_to(record["log"], log[: len(record["log"])]) == record["log"]

        # The history remembers which models it has told of, so only one that has gone is news.
        with FleetHistory(Home.from_environment(), clock=lambda: record["made_unix_s"] + 60) as history:
            series = {f"{one.kind} {one.source}": list(one.values) for one in history.series("board", 0)}
            assert series == record["series"]
            assert [event.text for event in reversed(history.events("board"))] == record["events"]
            news = history.record(DeviceSnapshot("board", (), replace(status, models=status.models[1:]), status, 0.0))
            assert [event.model for event in news if event.kind == "version"] == ["idle"]

        assert (board.rollback("net").version, factor_of(board)) == (1, 2)
        for push in record["pushes"]:
            (done,) = deploy_json(*push["line"].split())["devices"]
            assert (done["model"], done["version"], done["sent_bytes"]) == (push["model"], push["version"], 0)
        assert (factor_of(board), factor_of(board, "idle")) == (3, 2)

        # The check file is found, or the samples would be generated.
        tuned = board.push(release / "tuned/net.onnx")
        assert (tuned.version, tuned.check, factor_of(board)) == (3, "passed", 3)
        assert not board.history("net").active.manifest.check.generated


@pytest.mark.parametrize("version", versions()[1:])
def test_a_store_keeps_its_recipes_attachments_and_models_that_switched_together(open_release, version):
    release = open_release(version)
    (release / "camera").rename(release.home / "agents/camera")
    (release.home / "devices/camera.toml").touch()
    for line, then in release.record["camera"].items():
        assert cut_to(then, deploy_json(*line.split())) == then, line
    blue = release / "pictures/data/blue/1.png"
    with edgehaul.connect("camera") as camera:
        assert camera.predict("colours", blue)[0].label == "blue"
        assert camera.attachment("twin", "labels.txt") == b"red\ngreen\nblue\n"
        assert camera.history("colours").active.accuracy.value == 1
        camera.rollback("colours")
        assert [(model.backend, model.check) for model in camera.models()] == [("ncnn", "passed")] * 2
        assert camera.predict("twin", blue)[0].label == "blue"
        camera.push(release / "pictures/colours.onnx", name="again")
        assert camera.predict("again", blue)[0].label == "blue"


def test_a_manifest_is_read_and_written_with_nothing_lost(release):
    text = (release / "manifest.json").read_text()
    then, now = json.loads(text), Manifest.from_json(text).to_data()
    assert cut_to(then, now) | {"schema": then["schema"]} == then


def test_a_fused_node_knows_its_source_nodes(release):
    lineage = read_lineage(release.file_of("idle", "lineage.json"))
    (fused,) = lineage.nodes
    assert lineage.sources([fused]) == ("product", "sum")


def test_sessions_show_export_and_compare(release):
    assert_same_answers(release, "sessions")
    deploy_json("sessions", "show", "1", "--trace", "again.json")
    then, now = (json.loads((release / name).read_text()) for name in ("trace.json", "again.json"))
    assert cut_to(then, now) == then
    compared = deploy_json("sessions", "compare", "1", "2")
    assert compared["baseline_p50_ms"] == release.record["answers"]["sessions"]["sessions show 1"]["latency_ms"]["p50"]


def test_rollouts_are_shown(release):
    assert_same_answers(release, "rollouts")


def test_the_authority_still_vouches_for_its_devices_and_grants(release):
    """No handshake is made, since certificates end."""
    assert_same_answers(release, "authority")
    assert deploy_json("access", "import", "granted.pem") == {"name": "teammate"}
    authority, granted = Authority(Home.from_environment()), Credentials.read(release / "granted.pem")
    authority.grant("newcomer", release / "new.pem", 1)
    identity = Identity(release / "follower", pytest.fail)
    network = identity.network
    assert identity.device_id == release.record["device_ids"]["follower"]
    assert [network.direct_address, network.inference_address, network.metrics.address] == release.record["ports"]
    assert identity.revoked == set(authority.revoked_serials()) != set()
    assert identity.expiry_of(network) == identity.expires_unix_s
    assert network.authority == granted.authority == authority.owner().authority
    for holder in (granted, network, authority.owner(), Credentials.read(release / "new.pem")):
        certificates.parse(holder.certificate).verify_directly_issued_by(certificates.parse(granted.authority))


def test_editions_are_numbered_on(release):
    assert (
        EditionLog(Home.from_environment(), OciReference.parse(release.record["tag"])).placed()
        == release.record["edition"]
    )


def test_an_artifact_is_followed_pushed_and_promoted(release, registry):
    tag, store = release.upload(registry), release.home / "agents/follower"
    (release / "follower").rename(store)
    (release.home / "devices/follower.toml").touch()
    # The ports and the registry of its time may be anybody's now.
    Identity(store, pytest.fail).remember(Network(), None)
    (entry,) = (subscriptions := SubscriptionStore(store, pytest.fail)).read()
    assert (entry.subscription.address, entry.subscription.login.password) == (release.record["tag"], "test")
    subscriptions.write([replace(entry, subscription=replace(entry.subscription, address=tag, interval_s=0.1))])

    with edgehaul.connect("follower") as follower:
        assert reaches(follower, "current").edition == release.record["edition"]
        (model,) = follower.models()
        assert (model.version, model.state, model.digest) == (1, "serving", release.record["followed_digest"])
        follower.unfollow()
        pushed = follower.push(tag, keys=[release / "publisher.pem"])
        assert (pushed.check, factor_of(follower)) == ("passed", 3)
    assert edgehaul.promote(tag, keys=[release / "publisher.pem"]).percent == 100


def test_a_stage_on_top_of_an_artifact_keeps_its_stable_release(release, registry):
    tag = release.upload(registry)
    # The folder has no private key, so this host signs the same edition in the same manifest.
    with registry.repository(tag) as repository:
        manifest = json.loads(repository.manifest())
        signed = f"edgehaul edition v1\n{manifest['config']['digest']}".encode()
        signature = keys.sign(signing_key(Home.from_environment()), signed)
        manifest["annotations"]["vnd.edgehaul.signature"] = base64.b64encode(signature).decode()
        repository.put_manifest(json.dumps(manifest).encode())
    staged = edgehaul.publish(release / "sources/fused/net.onnx", tag, percent=10, compile=False, check=False)
    assert staged.stable_digest == sha256_of(release / "sources/old/net.onnx")
    assert staged.edition > release.record["edition"]


def test_what_an_install_left_is_read(release):
    assert autostart._recorded(release / "installed") == autostart.Autostart("systemd", True, (".config",))
    enrolment = Enrolment.from_json((release / "installed/enrolment.json").read_bytes())
    assert [(each.address, each.interval_s) for each in enrolment.subscriptions] == [(release.record["tag"], 300)]
    assert enrolment.metrics.authorization == "Bearer test"


def test_device_and_fleet_files_are_read(release):
    inventory = Inventory(release / "written/devices")
    remote = inventory.get("remote")
    assert (remote.ssh, remote.groups, remote.keep_releases) == ("pi@192.0.2.7:2222", ("line-a", "line-b"), 3)
    entries = {entry.name: entry for entry in read_fleet_file(release / "written/fleet.toml", inventory)}
    assert {entry.devices for entry in entries.values()} <= {("remote",), ("remote", "spare")}
    calibrated, small, tuned = (entries[name] for name in ("calibrated", "small", "tuned"))
    assert (calibrated.rollout.canary, small.rollout.canary, small.rollout.soak_s) == (1, 2, 60)
    assert (calibrated.push.compile.input_shapes, small.push.compile.weight_bits) == ({"x": (1, 3, 224, 224)}, 4)
    assert (calibrated.push.run.threads, tuned.push.tune.min_top1) == (2, 0.9)
    if pictures := entries.get("pictures"):
        assert (remote.recent_requests, pictures.push.switch.shadow_s, pictures.push.run.max_batch) == (4, 30, 4)


def test_a_tuned_model_keeps_its_stamp_and_samples(release):
    stamp = read_tuning_metadata(model := release / "tuned/net.onnx")
    (inputs,), (expected,) = read_check(model, stamp)
    assert (stamp.hardware.backend, stamp.budget.min_snr_db) == ("cpu", 40)
    assert (inputs["x"] == X).all()
    assert (expected["y"] == 3 * X).all()


def test_a_tuner_file_is_read_for_its_own_gpu(release):
    then = json.loads((path := release / "tuned/kernels.json").read_text())
    assert then["kernels"]
    assert json.loads(read_tuner_file(path).text())["kernels"] == then["kernels"]
