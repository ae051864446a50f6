"""Writes a file whole or not at all."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """Write beside the file, then take its place. Links to it and its permissions stay."""
    path = Path(path)
    old = path.stat() if path.exists() else None
    if old is not None:
        if not stat.S_ISREG(old.st_mode):  # A pipe or a device must not be replaced.
            path.write_bytes(data)
            return
        os.close(os.open(path, os.O_WRONLY))  # Renaming would override a read-only file.
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(0o666 if old is None else 0o600, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            # Only root may give a file away, but any member may keep its group.
            for owner in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
                with suppress(OSError):
                    os.chown(draft, *owner)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
