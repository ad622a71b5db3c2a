"""The SSRF guard: which addresses an agent's requests may connect to."""

import re
from collections.abc import Sequence
from ipaddress import ip_address, ip_network

from chidori import ConfigError, FetchError
from chidori.plugin import Settings
from chidori_http.addresses import Network, non_public_kind, unmapped

_VARIABLE = "CHIDORI_HTTP_ALLOW_HOSTS"
# A last label that is a number makes an address, however oddly spelled, and not a name.
_HOST_NAME = re.compile(r"([\w-]+\.)*(?!(\d+|0x[0-9a-f]*)$)[\w-]+", re.ASCII)


class Guard:
    """Admits public addresses, and what *allowed* lists: hosts, addresses, networks or ``*``."""

    def __init__(self, allowed: str = "") -> None:
        self._hosts: set[str] = set()
        self._networks: list[Network] = []
        for position, entry in enumerate(allowed.lower().split(","), 1):
            if entry := entry.strip():
                self._allow(entry, position)

    @classmethod
    def from_settings(cls, settings: Settings) -> Guard:
        return cls(settings.get(_VARIABLE) or "")

    def _allow(self, entry: str, position: int) -> None:
        if entry == "*":
            self._networks += [ip_network("0.0.0.0/0"), ip_network("::/0")]
        elif _HOST_NAME.fullmatch(name := entry.removesuffix(".")):
            self._hosts.add(name)
        else:
            try:
                self._networks.append(ip_network(re.sub(r"^\[(.*)\]$", r"\1", entry)))
            except ValueError:
                # A URL pasted here may hold a credential.
                shown = f"entry {position}" if re.search("[@?]", entry) else repr(entry)
                raise ConfigError(
                    f"{_VARIABLE} cannot use {shown}. List, with commas, host names (db.internal; "
                    "the xn-- form of one that is not ASCII), addresses (10.0.0.5) or networks "
                    "(10.0.0.0/8), without schemes, ports or wildcards. `*` alone allows all."
                ) from None

    def admit(self, host: str, addresses: Sequence[str]) -> list[str]:
        """Return those of *host*'s addresses that may be connected to. Raise if none may."""
        if host.removesuffix(".") in self._hosts:
            return list(addresses)
        objections = {address: self._objection(address) for address in addresses}
        admitted = [address for address in addresses if objections[address] is None]
        if addresses and not admitted:
            first = addresses[0]
            what = "the address is" if first == host else f"it resolves to {first}, which is"
            raise FetchError(
                f"Refused to connect to {host}: {what} {objections[first]}. "
                f"If agents should reach it, add {host} to {_VARIABLE}."
            )
        return admitted

    def _objection(self, text: str) -> str | None:
        address = ip_address(text)
        if any(address in network or unmapped(address) in network for network in self._networks):
            return None
        return non_public_kind(address)
