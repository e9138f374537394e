"""Validation of the Host header, which protects the dashboard from DNS rebinding."""

import ipaddress
import re
from collections.abc import Container

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w-]+(?:\.[\w-]+)*)\.?)(?::\d+)?")


def parse_hostname(authority: str) -> str:
    """Return the lowercase ASCII host of `authority` (HOST or HOST:PORT), without a final dot."""
    if match := _AUTHORITY.fullmatch(authority.lower()):
        return (match["ipv6"] or match["name"]).encode("idna").decode()
    raise ValueError(
        f"{authority!r} is not a host name: give one such as pca.example.com,"
        " without a scheme, path or wildcard"
    )


def _is_ip_address(hostname: str) -> bool:
    try:
        ipaddress.ip_address(hostname)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback if _is_ip_address(host) else host == "localhost"


def is_host_allowed(host_header: str, allowed_hosts: Container[str]) -> bool:
    """Accept IP addresses, localhost and `allowed_hosts` (results of `parse_hostname`).

    DNS rebinding needs a name that the attacker resolves, so an IP address is always safe.
    """
    try:
        hostname = parse_hostname(host_header)
    except ValueError:
        return False
    is_localhost = hostname.rpartition(".")[2] == "localhost"
    return is_localhost or hostname in allowed_hosts or _is_ip_address(hostname)
