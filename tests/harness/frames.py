"""Ethernet frames, sound or not. By default they are for site a's WAN port."""

import struct
from ipaddress import ip_address
from pathlib import Path

TCP, UDP, AH, FRAGMENT, HOP_BY_HOP, OPTIONS = 6, 17, 51, 44, 0, 60
SYN, ACK = 2, 16


def checksum(data: bytes) -> bytes:
    total: int = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", 0xFFFF - (total - 1) % 0xFFFF - 1)


def udp(port: int, data: bytes = b"any data", source_port: int = 40000) -> tuple[int, bytes]:
    return UDP, struct.pack("!HHHH", source_port, port, 8 + len(data), 0) + data


def tcp(port: int, flags: int = SYN, source_port: int = 40000) -> tuple[int, bytes]:
    """Its checksum is wrong, so the machine never answers."""
    return TCP, struct.pack("!HHIIBBHHH", source_port, port, 1, 1, 0x50, flags, 1000, 0, 0)


def icmp_error(quoted: bytes) -> tuple[int, bytes]:
    """Says that this frame's packet was too large."""
    is_ipv6 = quoted[14] >> 4 == 6
    body = struct.pack("!BBxxI", *((2, 0) if is_ipv6 else (3, 4)), 1300) + quoted[14:]
    return (58 if is_ipv6 else 1), body


def extension(kind: int, inner: tuple[int, bytes], size: int = 8, offset: int = 0) -> tuple[int, bytes]:
    length = size // 4 - 2 if kind == AH else size // 8 - 1
    return kind, struct.pack("!BBH", inner[0], length, offset).ljust(size, b"\0") + inner[1]


def frame(
    source: str,
    inner: tuple[int, bytes],
    tags: tuple[int, ...] = (),
    options: bytes = b"",
    offset: int = 0,
    *,
    to: str = "",
    macs: str = "ffffffffffff020000000009",
    vlan: int = 7,
    hops: int = 64,
) -> bytes:
    (protocol, body), sender = inner, ip_address(source).packed
    if ":" in source:
        kind, header = (
            0x86DD,
            struct.pack("!IHBB", 6 << 28, len(body), protocol, hops) + sender + ip_address(to or "2001:db8::1").packed,
        )
    else:
        kind, size = 0x800, 20 + len(options)
        start = struct.pack("!BBHHHBB", 0x40 + size // 4, 0, size + len(body), 1, offset, hops, protocol)
        rest = sender + ip_address(to or "192.0.2.1").packed + options
        header = start + checksum(start + rest) + rest
    link = bytes.fromhex(macs) + b"".join(struct.pack("!HH", tag, vlan) for tag in tags)
    return link + struct.pack("!H", kind) + header + body


def read_pcap(file: Path) -> list[bytes]:
    data, at, frames = file.read_bytes(), 24, []
    while at < len(data):
        (length,) = struct.unpack_from("=I", data, at + 8)
        frames.append(data[at + 16 : at + 16 + length])
        at += 16 + length
    return frames
