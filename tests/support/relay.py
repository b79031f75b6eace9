"""Stands between a client and a daemon on loopback, and breaks their connections."""

import contextlib
import math
import random
import select
import socket
import struct
import threading
import time

TO_DAEMON, TO_CLIENT = 0, 1


class Relay:
    """`plan` gives each new connection a direction and the bytes that may pass that way."""

    def __init__(self, daemon):
        self.cuts = 0
        self.plan = lambda: (TO_DAEMON, math.inf)
        # The daemon's answers are thrown away while this is set.
        self.is_deaf = False
        self._daemon = daemon
        self._generation = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut_at_random(self, seed, most_to_daemon, most_to_client):
        draw = random.Random(seed)

        def plan():
            direction = draw.choice([TO_DAEMON, TO_CLIENT, TO_CLIENT])
            most = (most_to_daemon, most_to_client)[direction]
            return direction, 200 + int(most * draw.random() ** 2)

        self.plan = plan
        self.cut()

    def mend(self):
        self.plan = lambda: (TO_DAEMON, math.inf)

    def cut(self):
        """Ends the connections that are open now, before anything more passes."""
        self._generation += 1
        self.is_deaf = False

    def _serve(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                arguments = [client, self._generation, *self.plan()]
                threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(self, client, generation, direction, budget):
        with contextlib.suppress(OSError), client, self._reach(client) as daemon:
            ends = (client, daemon)
            while readable := self._wait_for(ends, generation):
                source = ends.index(readable[-1])
                data = ends[source].recv(1 << 16)
                if not data:
                    return
                if source == direction and len(data) > budget:
                    ends[1 - source].sendall(data[:budget])
                    self._break(client)
                    return
                budget -= len(data) if source == direction else 0
                if source == TO_DAEMON or not self.is_deaf:
                    ends[1 - source].sendall(data)

    def _reach(self, client):
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(str(self._daemon.socket))
            return daemon.dup()

    def _wait_for(self, ends, generation):
        while True:
            readable = select.select(ends, [], [], 0.02)[0]
            if generation != self._generation:
                return []
            if readable:
                return readable

    def _break(self, client):
        """In turn: cleanly, by a reset, and with the daemon working on for a moment."""
        self.cuts += 1
        if self.cuts % 3 == 1:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif self.cuts % 3 == 2:
            client.close()
            time.sleep(0.05)


class Proxy(Relay):
    """An HTTP proxy that takes every host for the daemon, which listens on loopback."""

    def __init__(self, daemon):
        self.requests, self.status = [], 200
        super().__init__(daemon)

    def _reach(self, client):
        request = b""
        while not request.endswith(b"\r\n\r\n"):
            request += client.recv(1) or b"\r\n\r\n"
        self.requests.append(request.decode())
        client.sendall(f"HTTP/1.1 {self.status} So it is\r\n\r\n".encode())
        if self.status != 200:
            raise ConnectionRefusedError
        return socket.create_connection(("127.0.0.1", int(self._daemon.address.split(":")[-1])))
