"""How files travel to a device. docs/transfer.md describes the conversation and the stream."""
