"""The agent: it stores releases on a device, checks them there, and serves them."""
