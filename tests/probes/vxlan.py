"""Sends the lab's host b an overlay packet, with a datagram for server.py in it."""

import socket
import struct


def datagram(source, target, port, payload):
    header = struct.pack("!BxH4xBBxx4s4s", 0x45, 28 + len(payload), 64, 17, *map(socket.inet_aton, (source, target)))
    checksum = 0xFFFF - sum(struct.unpack("!10H", header)) % 0xFFFF
    return (
        header[:10]
        + struct.pack("!H", checksum)
        + header[12:]
        + struct.pack("!3H2x", 999, port, 8 + len(payload))
        + payload
    )


def send(source, target, way, outer):
    """`way` is a link to send on, below any guard, or else "socket". `outer` is the packet's own two addresses."""
    packet = bytes.fromhex("08000000 00000100  027667000002 027667000001 0800") + datagram(source, target, 7, b"?")
    if way == "socket":
        socket.socket(type=socket.SOCK_DGRAM).sendto(packet, (outer[1], 8473))
    else:
        link = (way, 0x0800, 0, 0, bytes.fromhex("525400000201"))
        socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM).sendto(datagram(*outer, 8473, packet), link)
