"""Holds a test's namespaces open until its standard input closes, and forwards its published ports.

Arguments: a hosts file, and `DESCRIPTOR:PORT` for each listening socket that was made outside.
"""

import contextlib
import fcntl
import socket
import struct
import subprocess
import sys
import threading

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def forward(outer, port):
    """As an engine's proxy, it accepts even for a dead server, and connects to the container's address."""
    with outer, contextlib.suppress(OSError), socket.create_connection(("container", port)) as inner:
        in_background(pump, outer, inner)
        pump(inner, outer)


def accept(listener, port):
    while True:
        in_background(forward, listener.accept()[0], port)


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    socket.sethostname("container")
    subprocess.run(["mount", "--bind", sys.argv[1], "/etc/hosts"], check=True)
    for pair in sys.argv[2:]:
        descriptor, port = map(int, pair.split(":"))
        in_background(accept, socket.socket(fileno=descriptor), port)
    print("ready", flush=True)
    sys.stdin.read()
