"""Tells public IP addresses from the rest.

The ranges are listed here because `ipaddress.is_global` differs between patch releases of Python.
"""

import functools
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_RANGES = {
    "unspecified": ("0.0.0.0/8", "::/128"),
    "loopback": ("127.0.0.0/8", "::1/128"),
    "private": ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"),
    "link-local": ("169.254.0.0/16", "fe80::/10"),
    "carrier-grade NAT": ("100.64.0.0/10",),
    "multicast": ("224.0.0.0/4", "ff00::/8"),
    "reserved": (
        # Protocol assignments, Teredo among them, and 6to4 relays.
        *("192.0.0.0/24", "2001::/23", "192.88.99.0/24"),
        # Documentation and benchmarks.
        *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"),
        "198.18.0.0/15",
        # Unassigned, and broadcast. All of public IPv6 lies in 2000::/3.
        *("240.0.0.0/4", "::/3", "4000::/2", "8000::/1"),
    ),
}
_NAT64 = IPv6Network("64:ff9b::/96")


@functools.cache
def _networks() -> list[tuple[Network, str]]:
    return [(ip_network(text), kind) for kind, texts in _RANGES.items() for text in texts]


def unmapped(address: Address) -> Address:
    """Return the IPv4 address that ``::ffff:a.b.c.d`` is another spelling of."""
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _destination(address: Address) -> Address:
    """Return the IPv4 address that a translating gateway would pass the connection on to."""
    if not isinstance(address, IPv6Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or unmapped(address)


def non_public_kind(address: Address) -> str | None:
    """Return what keeps *address* from being public, such as "loopback", or None if it is."""
    destination = _destination(address)
    return next((kind for network, kind in _networks() if destination in network), None)
