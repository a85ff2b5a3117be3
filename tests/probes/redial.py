"""redial.py SEED: dials its own loopback and its neighbours from few ports, until it is killed."""

import random
import socket
import struct
import sys
import threading

from probing import new, outcome

PORT_RANGE, OWN_PORT = 51, 80
chance, listener = (
    random.Random(sys.argv[1]),
    socket.create_server(("::", OWN_PORT), family=socket.AF_INET6, dualstack_ipv6=True),
)
PLACES = [("127.0.0.1", OWN_PORT), ("::1", OWN_PORT)]
PLACES += [(host, 7) for host in ("10.88.0.20", "10.88.0.21", "fd88::14", "fd88::15", "192.0.2.254")]


def serve():
    while True:
        with listener.accept()[0] as client:
            outcome(lambda: client.send(client.recv(99)) and client.recv(99))


def dial(host, port):
    kind = socket.SOCK_DGRAM if port != OWN_PORT and chance.random() < 0.25 else socket.SOCK_STREAM
    with new(host, kind, patience=5) as client:
        client.setsockopt(socket.SOL_IP, PORT_RANGE, struct.pack("HH", 40000, 40015))
        client.connect((host, port))
        client.send(b"?")
        return client.recv(99) and "answered"


threading.Thread(target=serve, daemon=True).start()
while True:
    print(outcome(dial, *chance.choice(PLACES)), flush=True)
