"""Makes TLS contexts like those that the agent's clients were given."""

import asyncio
import ssl
from typing import Any

from chidori.plugin import Services

_KEPT = 32


class Contexts:
    """Loading certificates is slow, and connections are reused only under the same context."""

    def __init__(self, services: Services) -> None:
        self._settings = services.settings
        self._made: dict[str, ssl.SSLContext] = {}

    async def get(self, description: dict[str, Any]) -> ssl.SSLContext:
        if (key := repr(description)) not in self._made:
            made = await asyncio.to_thread(self._make, description)
            if len(self._made) >= _KEPT:
                del self._made[next(iter(self._made))]
            self._made.setdefault(key, made)
        return self._made[key]

    def _make(self, description: dict[str, Any]) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        verifies = description.get("verify", True)
        context.check_hostname = verifies and description.get("hostname", True)
        context.verify_mode = ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE
        for authority in description.get("authorities", ()):
            context.load_verify_locations(*authority)
        if description.get("system") or "authorities" not in description:
            context.load_default_certs()
            if file := self._settings.get("SSL_CERT_FILE"):
                context.load_verify_locations(file)
        if "identity" in description:
            certificate, key, password = description["identity"]
            # With no password at all, OpenSSL would ask for one on the engine's terminal.
            context.load_cert_chain(certificate, key, password or "")
        return context

    async def close(self) -> None:
        self._made.clear()
