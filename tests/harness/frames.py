"""Ethernet frames for site a's WAN port, sound or not."""

import struct
from ipaddress import ip_address

TCP, UDP, AH, FRAGMENT, HOP_BY_HOP, OPTIONS = 6, 17, 51, 44, 0, 60
SYN, ACK = 2, 16


def checksum(data: bytes) -> bytes:
    total: int = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", 0xFFFF - (total - 1) % 0xFFFF - 1)


def udp(port: int, data: bytes = b"any data", source_port: int = 40000) -> tuple[int, bytes]:
    return UDP, struct.pack("!HHHH", source_port, port, 8 + len(data), 0) + data


def tcp(port: int, flags: int = SYN) -> tuple[int, bytes]:
    """Its checksum is wrong, so the machine never answers."""
    return TCP, struct.pack("!HHIIBBHHH", 40000, port, 1, 1, 0x50, flags, 1000, 0, 0)


def extension(kind: int, inner: tuple[int, bytes], size: int = 8, offset: int = 0) -> tuple[int, bytes]:
    length = size // 4 - 2 if kind == AH else size // 8 - 1
    return kind, struct.pack("!BBH", inner[0], length, offset).ljust(size, b"\0") + inner[1]


def frame(
    source: str, inner: tuple[int, bytes], tags: tuple[int, ...] = (), options: bytes = b"", offset: int = 0
) -> bytes:
    (protocol, body), sender = inner, ip_address(source).packed
    if ":" in source:
        kind, header = (
            0x86DD,
            struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + sender + ip_address("2001:db8::1").packed,
        )
    else:
        kind, size = 0x800, 20 + len(options)
        start = struct.pack("!BBHHHBB", 0x40 + size // 4, 0, size + len(body), 1, offset, 64, protocol)
        rest = sender + ip_address("192.0.2.1").packed + options
        header = start + checksum(start + rest) + rest
    link = b"\xff" * 6 + bytes.fromhex("020000000009") + b"".join(struct.pack("!HH", tag, 7) for tag in tags)
    return link + struct.pack("!H", kind) + header + body
