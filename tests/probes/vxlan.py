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


def behind_options(source, target, port, payload):
    """In IPv6, after a header of destination options."""
    ends, size = b"".join(socket.inet_pton(socket.AF_INET6, one) for one in (source, target)), 8 + len(payload)
    summed = ends + struct.pack("!5H", size, 17, 999, port, size) + payload + bytes(size % 2)
    checksum = 0xFFFF - sum(struct.unpack(f"!{len(summed) // 2}H", summed)) % 0xFFFF
    options = bytes.fromhex("11000104 00000000")
    header = struct.pack("!IHBB", 6 << 28, len(options) + size, 60, 64) + ends
    return header + options + struct.pack("!4H", 999, port, size, checksum) + payload


def send(source, target, way, outer):
    """`way` is a link to send on, below any guard, or else "socket". `outer` is the packet's own two addresses."""
    packet = bytes.fromhex("08000000 00000100  027667000002 027667000001 0800") + datagram(source, target, 7, b"?")
    if ":" in outer[1]:
        link = (way, 0x86DD, 0, 0, bytes.fromhex("525400000201"))
        socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM).sendto(behind_options(*outer, 8473, packet), link)
    elif way == "socket":
        socket.socket(type=socket.SOCK_DGRAM).sendto(packet, (outer[1], 8473))
    else:
        link = (way, 0x0800, 0, 0, bytes.fromhex("525400000201"))
        socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM).sendto(datagram(*outer, 8473, packet), link)
