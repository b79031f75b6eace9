"""A daemon's HTTP port as a browser uses it: with a token, with TLS, and for several requests."""

import contextlib
import http.client
import ssl
import subprocess

from harness import TIMEOUT_SECONDS, binary
from scraping import http_address


def tls_flags(directory, *arguments):
    """Makes the daemon's certificate there."""
    command = [binary(), "certificate", "--dir", directory, *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return "--tls-cert", str(directory / "server.pem"), "--tls-key", str(directory / "server.key")


def trusting(directory):
    """A client's side of TLS, which offers the protocols that a browser does."""
    context = ssl.create_default_context(cafile=directory / "server.pem")
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


class Visitor(contextlib.AbstractContextManager):
    """One connection."""

    def __init__(self, daemon, tls=None):
        kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
        options = {"context": tls} if tls else {}
        self.client = kind(http_address(daemon), timeout=TIMEOUT_SECONDS, **options)

    def __exit__(self, *exception):
        self.client.close()

    def get(self, path, headers=None):
        """The response, with its body as `text`."""
        self.client.request("GET", path, headers={"Connection": "keep-alive"} | (headers or {}))
        response = self.client.getresponse()
        response.text = response.read().decode()
        return response


def visit(daemon, path, tls, headers=None):
    with Visitor(daemon, tls) as visitor:
        return visitor.get(path, headers)
