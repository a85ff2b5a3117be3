"""server.py NAME [PORT]: answers all that comes, by TCP, UDP or an abstract socket, with its name and the sender.

To "ports", it answers with both ends as it sees them.
"""

import select
import socket
import sys

name, port = sys.argv[1], int([*sys.argv, 7][2])
stream = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True, reuse_port=True)
stream.setsockopt(socket.SOL_TCP, socket.TCP_FASTOPEN, 8)
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
datagrams.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
datagrams.bind(("::", port))
abstract = socket.socket(socket.AF_UNIX)
abstract.bind(f"\0server-{port}")
abstract.listen()
clients = {}


def greeting(sender):
    return f"{name} {sender[0].removeprefix('::ffff:') if sender else 'unix'}".encode()


def ends(sender, own):
    return "{} {} to {} {}".format(*sender[:2], *own[:2]).replace("::ffff:", "").encode()


def hang_up(ready):
    """Left to the collector, its FIN would go out amid the next client's packets."""
    if ready in clients:
        del clients[ready]
        ready.close()


def serve(ready):
    if ready is datagrams:
        asked, control, _, sender = ready.recvmsg(2000, 100)
        own = (socket.inet_ntop(socket.AF_INET6, control[0][2][:16]), ready.getsockname()[1])
        ready.sendmsg([ends(sender, own) if asked == b"ports" else greeting(sender)], control, 0, sender)
    elif ready not in clients:
        client, sender = ready.accept()
        clients[client] = sender
    elif asked := ready.recv(2000):
        ready.send(ends(ready.getpeername(), ready.getsockname()) if asked == b"ports" else greeting(clients[ready]))
    else:
        hang_up(ready)


while True:
    for ready in select.select([stream, datagrams, abstract, *clients], [], [])[0]:
        try:
            serve(ready)
        except OSError:
            hang_up(ready)
