"""paramiko's transport, made to log in as OpenSSH does."""

from __future__ import annotations

import paramiko
from paramiko.common import cMSG_SERVICE_REQUEST


class Transport(paramiko.Transport):
    """Requests the login service once. paramiko does so for each attempt, and Go's server hangs up on the second.

    paramiko's ServiceRequestingTransport is no remedy. Its `auth_none` raises TypeError, it can miss a quick reply, and
    it waits forever if the server closes the connection instead of accepting the request.
    """

    _has_requested_service = False

    def _send_message(self, data: paramiko.Message) -> None:
        if data.asbytes()[:1] == cMSG_SERVICE_REQUEST:
            if self._has_requested_service:
                # An acceptance has the same content as its request, and makes the handler send its attempt.
                self.auth_handler._parse_service_accept(paramiko.Message(data.asbytes()[1:]))  # type: ignore[union-attr]
                return
            self._has_requested_service = True
        super()._send_message(data)  # type: ignore[misc]
