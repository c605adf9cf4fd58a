"""The parts of the public surface. Each has a file in `snapshot/`, and is found with an empty folder to work in."""

from compatibility.surface import api, commands, metrics, protocol, tour, values

PARTS = {
    "api": lambda folder: api.facts(),
    "client": lambda folder: api.client_facts(),
    "commands": lambda folder: commands.facts(),
    "files": lambda folder: commands.file_facts(),
    "metrics": lambda folder: metrics.facts(),
    "protocol": lambda folder: protocol.facts(),
    "values": lambda folder: values.facts(),
    "answers": tour.local_facts,
    "registry-answers": tour.registry_facts,
}
