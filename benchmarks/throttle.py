"""A TCP relay that holds everything sent through it, on all connections together, to one rate."""

import contextlib
import socket
import socketserver
import threading
import time


@contextlib.contextmanager
def throttled(port, bytes_per_second):
    """Yields an address that leads to the port."""
    lock, free_at = threading.Lock(), [0.0]

    def pace(size):
        with lock:
            # Up to 20 ms of unused time is made up for, as a link's buffers would.
            free_at[0] = max(free_at[0], time.monotonic() - 0.02) + size / bytes_per_second
        time.sleep(max(free_at[0] - time.monotonic(), 0))

    def pump(source, sink, paced):
        with contextlib.suppress(OSError):
            while block := source.recv(1 << 18):
                pace(len(block)) if paced else None
                sink.sendall(block)
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                for end in (server, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pump, args=(self.request, server, True), daemon=True).start()
                pump(server, self.request, False)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}"
        relay.shutdown()
