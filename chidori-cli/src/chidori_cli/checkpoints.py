"""Reads a checkpoint from a file, stdin or a URL."""

from pathlib import Path
from typing import Any

import chidori
from chidori.plugin import parse_json, url_without_credentials
from chidori_cli.inputs import read_file

_DOWNLOAD_SECONDS = 60


def checkpoint_at(name: str) -> Any:
    """Return the JSON that *name* points to, or None if it is a run's id."""
    if name.startswith(("http://", "https://")):
        return parse_json(_download(name), url_without_credentials(name))
    if name == "-" or name.lower().endswith(".json") or "/" in name or Path(name).is_file():
        return parse_json(read_file(name, "`chidori export ID` makes a checkpoint."), name) or {}
    return None


def _download(url: str) -> bytes:
    import http.client
    import os
    import urllib.request

    # A session's URL stands for its checkpoint.
    head, _, last = url.rstrip("/").rpartition("/")
    if head.endswith("/sessions") and "?" not in last:
        url = f"{head}/{last}/checkpoint"
    try:
        request = urllib.request.Request(url)
        # The key is for a Chidori server, so it goes to no other kind of address.
        if (keys := os.environ.get("CHIDORI_API_KEY")) and "/sessions/" in url:
            request.add_unredirected_header("Authorization", f"Bearer {keys.split(',')[0].strip()}")
        with urllib.request.urlopen(request, timeout=_DOWNLOAD_SECONDS) as response:
            return bytes(response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise chidori.ConfigError(
            f"Cannot download {url_without_credentials(url)}: {error}."
        ) from None
