"""The protocol by which files are sent to a device. docs/transfer.md describes its messages and its stream."""
