"""Turns the requests of HTTP libraries, inside a run, into `http` calls.

Every worker imports this, so it stands apart from `chidori_http`, which needs the engine's side.
"""

import functools
from types import ModuleType

from chidori.capture import when_imported
from chidori_http_clients import tls

_PATCHES = {
    "httpcore": "for_httpcore:patch",
    "httpcore2": "for_httpcore:patch",
    "http.client": "for_sockets:patch_http_client",
    "urllib.request": "for_sockets:patch_urllib",
    "urllib3": "for_sockets:patch_urllib3",
    "aiohttp": "for_aiohttp:patch",
}


def install() -> None:
    when_imported("ssl", tls.patch)
    for library, patch in _PATCHES.items():
        when_imported(library, functools.partial(_apply, patch))


def _apply(patch: str, library: ModuleType) -> None:
    import pkgutil

    pkgutil.resolve_name(f"{__name__}.{patch}")(library)
