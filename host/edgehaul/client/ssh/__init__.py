"""An SSH client that behaves as `ssh` would for the same user."""

import logging

# With no handler, Python would print the tracebacks that paramiko logs beside the errors that it raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
