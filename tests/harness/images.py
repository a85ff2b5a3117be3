"""Images for containerd, made of files from the test disk."""

import hashlib
import io
import json
import os
import re
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from .shell import BUILD, run

LIBRARIES = "usr/lib/x86_64-linux-gnu"
MERGED = {name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")}


def debian() -> Path:
    return Path(os.environ["VPNGUARD_DISK"]).with_name("root")


def archive(files: Mapping[str, bytes], links: Mapping[str, str]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name in [*files, *links]:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(files.get(name, b"")), 0o755
            if name in links:
                entry.type, entry.linkname = tarfile.SYMTYPE, links[name]
            tar.addfile(entry, io.BytesIO(files.get(name, b"")))
    return packed.getvalue()


def save(file: Path, names: list[str], process: Mapping[str, list[str]], contents: Mapping[str, Path]) -> None:
    """In the format of `docker save`."""
    layer = archive({path: source.read_bytes() for path, source in contents.items()}, MERGED)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {**process, "Env": ["PATH=/usr/bin:/usr/sbin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]
    parts = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    file.write_bytes(archive(parts | {"layer.tar": layer}, {}))


def with_libraries(programs: Iterable[Path]) -> dict[str, Path]:
    loader = debian() / LIBRARIES / "ld-linux-x86-64.so.2"
    contents = {f"usr/lib64/{loader.name}": loader}
    for program in programs:
        listed = run(loader, "--library-path", loader.parent, "--list", program)
        contents |= {f"{LIBRARIES}/{name}": loader.with_name(name) for name in re.findall(r"\s(lib\S+) =>", listed)}
        contents[f"usr/bin/{program.name}"] = program
    return contents


def build(folder: Path) -> None:
    """`busybox` also stands for the pause image, and `vpnguard` for the one that the flake builds."""
    folder.mkdir()
    busybox = {"busybox": debian() / "usr/bin/busybox"}
    save(folder / "busybox.tar", ["localhost/busybox:latest"], {"Cmd": ["/busybox", "sleep", "1d"]}, busybox)
    tools = [debian() / "usr" / path for path in ("bin/ip", "bin/wg", "sbin/bridge", "sbin/nft", "sbin/conntrack")]
    save(folder / "agent.tar", ["localhost/vpnguard:latest"], {}, with_libraries([BUILD / "bin/vpnguard", *tools]))
