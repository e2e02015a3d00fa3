"""Writes an image that holds busybox and links into /usr, which pods mount as a hostPath.

Usage: make_image.py BUSYBOX OUT.tar NAME CMD...
"""

import hashlib
import io
import json
import sys
import tarfile
from pathlib import Path


def add(archive: tarfile.TarFile, name: str, data: bytes = b"", **attributes: object) -> None:
    entry = tarfile.TarInfo(name)
    for key, value in {"size": len(data), "mode": 0o755, **attributes}.items():
        setattr(entry, key, value)
    archive.addfile(entry, io.BytesIO(data))


busybox, target, image, *command = sys.argv[1:]
layer = io.BytesIO()
with tarfile.open(fileobj=layer, mode="w") as root:
    for folder in ("etc", "usr", "root"):
        add(root, folder, type=tarfile.DIRTYPE)
    add(root, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
    for folder in ("bin", "lib", "lib64", "sbin"):
        add(root, folder, type=tarfile.SYMTYPE, linkname=f"usr/{folder}")
    add(root, "busybox", Path(busybox).read_bytes())
    add(root, "etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
    add(root, "etc/group", b"root:x:0:\n")

config = {
    "architecture": "amd64",
    "os": "linux",
    "config": {
        "Cmd": command,
        "Env": ["PATH=/usr/bin", "LANG=C.UTF-8", "DAGSTER_DISABLE_TELEMETRY=1"],
    },
    "rootfs": {
        "type": "layers",
        "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"],
    },
}
manifest = [{"Config": "config.json", "RepoTags": [image], "Layers": ["layer.tar"]}]
with tarfile.open(target, "w") as archive:
    add(archive, "layer.tar", layer.getvalue())
    add(archive, "config.json", json.dumps(config).encode())
    add(archive, "manifest.json", json.dumps(manifest).encode())
