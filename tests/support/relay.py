"""A TCP relay in front of a loopback server. It counts the bytes on the wire, and can fail."""

import math
import socket
import socketserver
import threading
from contextlib import suppress

from tests.support.servers import LOOPBACK


class Relay(socketserver.ThreadingTCPServer):
    """Once `stall_after` bytes have passed, nothing more does.

    At each of `cuts`, a link breaks. At each of `flips`, a bit changes.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__((LOOPBACK, 0), None)
        self.port, self.target = self.server_address[1], (LOOPBACK, target_port)
        self.count, self.stall_after, self.cuts, self.flips = 0, math.inf, [], []
        self.stalled, self._mutex, self._clients = threading.Event(), threading.Lock(), []
        self._stalls_once, self._stalled_ends = False, set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.recover()
        self.server_close()

    def take_count(self):
        """The bytes that passed, in both directions, since this was last called."""
        with self._mutex:
            count, self.count = self.count, 0
        return count

    def stall_once_after(self, count):
        """Like `stall_after`, but only the connection that reaches `count` stalls."""
        self.stall_after, self._stalls_once = self.count + count, True

    def recover(self):
        """End a stall. The connections that it caught are broken, and new ones work."""
        for end in list(self._clients):
            _hang_up(end)
        self.stall_after = math.inf
        self.take_count()

    def finish_request(self, client, _address):
        self._clients.append(client)
        with socket.create_connection(self.target) as server:
            replies = threading.Thread(target=self._pump, args=(server, client), daemon=True)
            replies.start()
            self._pump(client, server)
            replies.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(1 << 18):
                with self._mutex:
                    if source in self._stalled_ends:
                        continue
                    if self.count >= self.stall_after:
                        self._stalled_ends |= {source, sink}
                        self.stalled.set()
                        if self._stalls_once:
                            self.stall_after = math.inf
                        continue
                    self.count += len(data)
                    if self.cuts and self.count >= self.cuts[0]:
                        del self.cuts[0]
                        break
                    if self.flips and self.count >= self.flips[0]:
                        del self.flips[0]
                        data = data[:-1] + bytes([data[-1] ^ 1])
                sink.sendall(data)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
