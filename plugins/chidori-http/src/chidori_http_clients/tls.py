"""Describes a client's TLS settings, so that the engine can connect with the same."""

import os
import ssl
from types import ModuleType
from typing import Any

_NOTES = "_chidori_loaded"


def patch(_: ModuleType) -> None:
    """A context does not tell which files it was given, so note them as they are loaded."""
    context: Any = ssl.SSLContext
    real_trust, real_identify = context.load_verify_locations, context.load_cert_chain

    def trust(self: Any, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        real_trust(self, cafile, capath, cadata)
        _notes(self).setdefault("authorities", []).append(authority(cafile, capath, cadata))

    def identify(self: Any, certfile: Any, keyfile: Any = None, password: Any = None) -> None:
        real_identify(self, certfile, keyfile, password)
        _notes(self)["identity"] = identity(certfile, keyfile, password)

    def trust_system(self: Any) -> None:
        real_trust_system(self)
        _notes(self)["system"] = True

    real_trust_system = context.set_default_verify_paths
    context.load_verify_locations, context.load_cert_chain = trust, identify
    context.set_default_verify_paths = trust_system


def _notes(context: ssl.SSLContext) -> dict[str, Any]:
    notes: dict[str, Any] = vars(context).setdefault(_NOTES, {})
    return notes


def _absolute(path: Any) -> str | None:
    return os.path.abspath(os.fsdecode(path)) if path else None


def authority(file: Any, folder: Any, data: Any) -> list[Any]:
    return [_absolute(file), _absolute(folder), data]


def identity(certificate: Any, key: Any, password: Any) -> list[Any]:
    return [_absolute(certificate), _absolute(key), password() if callable(password) else password]


def describe(context: ssl.SSLContext | None) -> dict[str, Any]:
    if context is None:
        return {}
    # truststore's contexts wrap the one that they configure.
    context = getattr(context, "_ctx", context)
    checks = {"verify": context.verify_mode != ssl.CERT_NONE, "hostname": context.check_hostname}
    return _notes(context) | checks
