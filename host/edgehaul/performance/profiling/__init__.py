"""Where the time goes on a device, and where its numbers leave the source's."""
