"""What serves after a push or a rollback."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgehaul.cli import terminal
from edgehaul.cli.views.compilation import listed
from edgehaul.cli.views.predictions import show_recipe
from edgehaul.cli.views.tuning import show_choice, show_tuning
from edgehaul.performance.tuning.report import Tuning
from edgehaul.samples.labelled.budget import TaskAccuracy
from edgehaul_core.files import format_size
from edgehaul_core.messages import PASSED
from edgehaul_core.serialization import from_data

if TYPE_CHECKING:
    from edgehaul.deploy.deployment import Deployment

_MAX_OUTPUTS = 4


def show_deployment(device: str, result: Deployment) -> None:
    for each in (result, *result.together):
        _show_model(device, each)


def _show_model(device: str, result: Deployment) -> None:
    stored = (result.compiled or {}).get("tuning")
    tuning = from_data(Tuning, stored) if stored else None
    tuned_now = tuning and tuning.tuned_on == device and result.sent_bytes
    if tuning and tuned_now:
        show_tuning(device, tuning)
    verb = "is serving" if result.changed else "was serving already"
    replaced = result.previous_version not in (None, result.version)
    instead = f", in place of version {result.previous_version}" if replaced else ""
    sent = f"sent {format_size(result.sent_bytes)}" if result.sent_bytes else "nothing to send"
    terminal.say(
        f"{device}: {result.model} version {result.version} {verb} on {result.backend}{instead} ({sent})",
        "bold",
    )
    if not result.simulated:
        share = f"; {result.cpu_node_share:.0%} of the nodes stay on the CPU" if result.cpu_node_share else ""
        terminal.say(f"  computed by {result.provider}{share}", "yellow" if share else "")
    if result.targets and result.target != result.targets[0]:
        terminal.say(f"  fallback: {result.target} is in use, of {', '.join(result.targets)}", "yellow")
    if quantization := (result.compiled or {}).get("quantization"):
        kept = f"; kept in float: {listed(names)}" if (names := quantization["kept_in_float"]) else ""
        terminal.say(f"  quantized {quantization['quantized_nodes']} nodes ({quantization['scheme']}){kept}")
        if judged := quantization.get("accuracy"):
            terminal.say(f"    {from_data(TaskAccuracy, judged, skip_unknown=True)}")
    if tuning and not tuned_now:
        show_choice(tuning)
    show_recipe(result.recipe)
    if result.attachments:
        terminal.say(f"  attached: {', '.join(result.attachments)}")
    samples = f"{result.check_samples} {result.check_sample_kind} sample{'s' * (result.check_samples != 1)}"
    if result.check == PASSED:
        terminal.say(f"  check passed on the device, with {samples}", "green")
        closest = sorted(result.check_outputs, key=lambda output: (output.snr_db is None, output.snr_db))
        for output in closest[:_MAX_OUTPUTS]:
            terminal.say(f"    {output.name}: {output.detail}")
        if len(closest) > _MAX_OUTPUTS:
            terminal.say(f"    and {len(closest) - _MAX_OUTPUTS} more outputs")
    else:
        terminal.say(f"  check skipped: {result.check_reason}", "yellow")
        if result.check_samples:
            terminal.say(f"    it {'agreed on' if result.check_outputs else 'ran'} {samples}")
    if result.accuracy:
        terminal.say(f"  accuracy on the device: {result.accuracy}", "green")
    for what, comparison in (("rehearsal", result.rehearsal), ("shadow", result.shadow)):
        if comparison:
            terminal.say(f"  {what}: {comparison}", "yellow" if comparison.failures else "")
    if result.probation_s and result.changed:
        terminal.say(f"  probation: for {result.probation_s:g} s, the device rolls it back if it fails live requests")
    if result.note:
        terminal.say(f"  {'simulated' if result.simulated else 'note'}: {result.note}", "yellow")
