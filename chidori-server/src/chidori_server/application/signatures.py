"""Checks that a webhook is signed with a route's secret, and says which delivery it is."""

import base64
import contextlib
import hashlib
import hmac
import re
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import orjson

from chidori_server.application.manifest import Scheme, Verify

TOLERANCE_SECONDS = 300

Headers = Mapping[str, str]


class BadSignature(Exception):
    """The message tells the sender what is wrong, and nothing about the secret."""


class Claim(NamedTuple):
    """What a request says of itself."""

    prefix: str
    """What was signed in front of the body."""
    signatures: list[str]
    spell: Callable[[bytes], str]
    timestamp: str | None
    identify: Callable[[bytes], str]
    """Names the delivery from signed content alone, or a replay could pass for a new one."""


class Verifier:
    def __init__(self, verify: Verify) -> None:
        """Raise ValueError for a secret that the scheme cannot use."""
        self._claim = _CLAIMS[verify.scheme]
        self._keys = [
            _decoded(name, secret) if verify.scheme == "standard-webhooks" else _bytes(secret)
            for name, secret in verify.secret_env.by_variable.items()
        ]

    def delivery(self, headers: Headers, body: bytes) -> str:
        """Return an id that a redelivery shares. Raise BadSignature."""
        claim = self._claim(headers)
        signed = _bytes(claim.prefix) + body
        expected = [claim.spell(hmac.digest(key, signed, "sha256")) for key in self._keys]
        if not any(
            hmac.compare_digest(_bytes(ours), _bytes(theirs))
            for ours in expected
            for theirs in claim.signatures
        ):
            raise BadSignature("the signature does not match the body and this route's secret")
        if claim.timestamp is not None and not _is_recent(claim.timestamp):
            raise BadSignature(
                f"the signature's timestamp is not within {TOLERANCE_SECONDS} seconds of now"
            )
        return claim.identify(body)


def _github(headers: Headers) -> Claim:
    signature = _header(headers, "X-Hub-Signature-256")
    return Claim("", [signature], lambda mac: f"sha256={mac.hex()}", None, _digest)


def _stripe(headers: Headers) -> Claim:
    parts = [part.strip() for part in _header(headers, "Stripe-Signature").split(",")]
    timestamp = next((part[2:] for part in parts if part.startswith("t=")), "")
    return Claim(f"{timestamp}.", parts, lambda mac: f"v1={mac.hex()}", timestamp, _stripe_event)


def _standard_webhooks(headers: Headers) -> Claim:
    message, timestamp, signatures = (
        headers.get(f"svix-{part}") or _header(headers, f"webhook-{part}")
        for part in ("id", "timestamp", "signature")
    )
    return Claim(
        f"{message}.{timestamp}.",
        signatures.split(),
        lambda mac: f"v1,{base64.b64encode(mac).decode()}",
        timestamp,
        lambda _: _digest(_bytes(message)),
    )


_CLAIMS: dict[Scheme, Callable[[Headers], Claim]] = {
    "github": _github,
    "stripe": _stripe,
    "standard-webhooks": _standard_webhooks,
}


def _stripe_event(body: bytes) -> str:
    # Stripe's retries may differ outside the id, as in `pending_webhooks`.
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if isinstance(event := orjson.loads(body)["id"], str):
            return event
    return _digest(body)


def _header(headers: Headers, name: str) -> str:
    if not (value := headers.get(name)):
        raise BadSignature(f"the header {name} is missing")
    return value


def _is_recent(timestamp: str) -> bool:
    is_number = re.fullmatch(r"[0-9]{1,12}", timestamp) is not None
    return is_number and abs(time.time() - int(timestamp)) <= TOLERANCE_SECONDS


def _decoded(name: str, secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    with contextlib.suppress(ValueError):
        if key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    raise ValueError(f"{name} is not `whsec_` and then base64. Set it as the sender shows it")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
