"""What the device says of itself. A reading that cannot be taken is None, never zero."""
