"""Choose a default scratch directory on a disk, since a spill to tmpfs would still use memory."""

import os
import re
import tempfile
from pathlib import Path

IN_MEMORY_FILE_SYSTEMS = "tmpfs", "ramfs", "devtmpfs", "rootfs"


def find_disk_directory() -> Path | None:
    """Return a substitute for the temporary directory, if that is in memory and a disk exists."""
    if is_writable_disk(Path(tempfile.gettempdir())):
        return None
    candidates = Path("/var/tmp"), Path("/tmp"), Path()
    return next((path.absolute() for path in candidates if is_writable_disk(path)), None)


def is_writable_disk(directory: Path) -> bool:
    is_writable = directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)
    return is_writable and get_file_system_type(directory) not in IN_MEMORY_FILE_SYSTEMS


def get_file_system_type(directory: Path) -> str:
    """Return a name such as "ext4", or "unknown"."""
    try:
        directory = directory.resolve()
        mount_table = Path("/proc/self/mounts").read_bytes()
    except OSError:
        return "unknown"
    types_by_mount_point = {}
    for line in mount_table.splitlines():
        _, escaped_path, file_system_type, *_ = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped_path)
        types_by_mount_point[os.fsdecode(path)] = os.fsdecode(file_system_type)
    for ancestor in map(str, (directory, *directory.parents)):
        if ancestor in types_by_mount_point:
            return types_by_mount_point[ancestor]
    return "unknown"
