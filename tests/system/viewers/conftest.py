"""`./dev test viewers` gives these tests a network with only a loopback interface."""

import fcntl
import socket
import struct

import pytest

from browser import OTHER_MACHINE, Browser

_SIOCSIFFLAGS, _SIOCSIFADDR, _IFF_UP = 0x8914, 0x8916, 1


@pytest.fixture(scope="session", autouse=True)
def own_network():
    """The interface gets a second address, which the daemon and a browser take for remote."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this by ./dev test viewers"
    address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(OTHER_MACHINE))
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        fcntl.ioctl(handle, _SIOCSIFADDR, address)


@pytest.fixture(scope="session")
def firefox(own_network, tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("firefox")) as started:
        yield started


@pytest.fixture
def browser(firefox, make_lab):
    """It takes `make_lab` so as to leave the page before the daemons stop."""
    firefox.begin_test()
    yield firefox
    firefox.finish_test()
