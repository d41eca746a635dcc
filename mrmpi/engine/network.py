"""Pin MPI's traffic to one network. Left alone, it spreads over all of them, slow ones too."""

import ipaddress
import os
import socket
from contextlib import suppress

from mrmpi.errors import LaunchError


def interface_on(network: str) -> str:
    """This host's interface of that name, or its one in that subnet."""
    addresses = interfaces()
    if network in addresses:
        return network
    with suppress(ValueError):
        subnet = ipaddress.ip_network(network, strict=False)
        for name, own in addresses.items():
            if any(ipaddress.ip_address(address) in subnet for address in own):
                return name
    known = ", ".join(f"{name} ({own[0]})" for name, own in addresses.items())
    raise LaunchError(
        f"{os.uname().nodename} has no interface or subnet '{network}' for --network; "
        f"it has {known or 'none that is up'}"
    )


def interfaces() -> dict[str, list[str]]:
    """The IPv4 addresses of each interface that is up."""
    import psutil

    up = {name for name, status in psutil.net_if_stats().items() if "up" in status.flags.split(",")}
    addresses = {
        name: [entry.address for entry in entries if entry.family == socket.AF_INET]
        for name, entries in psutil.net_if_addrs().items()
    }
    return {name: own for name, own in addresses.items() if own and name in up}


def pinning(interface: str) -> dict[str, str]:
    """What each MPI must find in the environment when it starts. They then use TCP."""
    return {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl_tcp_if_include": interface,
        "UCX_NET_DEVICES": interface,
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": interface,
    }
