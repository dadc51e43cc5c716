"""A class-data archive in the user's cache, from which the JVM maps ZooKeeper's classes ready made.

It only saves time. Where the cache cannot be used, or the JVM can make no archive, the server runs without.
"""

import contextlib
import fcntl
import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

_CLASS_LIST = "classes.txt"
_NOTE = ".note"  # empty until the archive is made, and then its size or _FAILED
_FAILED = "failed"
_KEPT = 4  # archives, of about 20 MB each: one for each installation that was lately in use
_DUMP_TIMEOUT_S = 30
_MAPPING = (
    "-XX:+VerifySharedSpaces",  # the JVM does without an archive that is damaged or has gone
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:ArchiveRelocationMode=0",  # at any other address, half of it is copied to patch its pointers
)


class ClassArchive:
    """The archive for one JVM and one set of jars. It has another name when any of those files changes."""

    def __init__(self, java: str, jars: Sequence[Path], options: Sequence[str]) -> None:
        self._command = [java, *options, "-cp", os.pathsep.join(map(str, jars))]
        files = [(os.path.realpath(file), os.stat(file).st_mtime_ns) for file in (Path(java), *jars)]
        self._name = hashlib.sha256(repr((self._command, files)).encode()).hexdigest()[:24] + ".jsa"

    def server_options(self) -> list[str]:
        """They use the archive or, while there is none, list the classes for it."""
        try:
            archive = _private_cache() / self._name
        except OSError:
            return []
        if _is_whole(archive):
            return [f"-XX:SharedArchiveFile={archive}", *_MAPPING]
        return [f"-XX:DumpLoadedClassList={_CLASS_LIST}"]

    def make(self, directory: Path) -> None:
        """Call it when a server that ran in `directory` has done some work. It takes about a second, once.

        The first call only leaves a note, so a machine that runs one cluster in its life pays nothing.
        """
        with contextlib.suppress(OSError):
            classes = (directory / _CLASS_LIST).read_bytes()
            (directory / _CLASS_LIST).unlink()
            archive = _private_cache() / self._name
            with archive.with_name("lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                note = archive.with_suffix(_NOTE)
                if not note.exists():
                    note.touch()
                elif note.read_text() != _FAILED and not _is_whole(archive):
                    note.write_text(self._dump(classes, archive))
                _forget_old(archive.parent)

    def _dump(self, classes: bytes, archive: Path) -> str:
        """Gives the text of its note."""
        listed, draft = archive.with_name(_CLASS_LIST), archive.with_name("draft")
        listed.write_bytes(classes[: classes.rfind(b"\n") + 1])  # the server may be amid a line
        dump = ["-Xshare:dump", f"-XX:SharedClassListFile={listed}", f"-XX:SharedArchiveFile={draft}"]
        try:
            subprocess.run(
                [*self._command, *dump],
                cwd=archive.parent,
                capture_output=True,
                check=True,
                timeout=_DUMP_TIMEOUT_S,
            )
        except subprocess.SubprocessError:
            return _FAILED
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        return str(draft.replace(archive).stat().st_size)


def _is_whole(archive: Path) -> bool:
    """The JVM would crash on one that is cut short."""
    try:
        return archive.with_suffix(_NOTE).read_text() == str(archive.stat().st_size)
    except OSError:
        return False


def _private_cache() -> Path:
    """An archive is code, so nobody else may be able to write one."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = root / "kafkalite"
    if not root.is_absolute() or os.pathsep in str(root):  # the JVM would take that for two paths
        raise PermissionError(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(folder)
    return folder


def _forget_old(folder: Path) -> None:
    for pattern in ("*.jsa", f"*{_NOTE}"):
        for file in sorted(folder.glob(pattern), key=os.path.getatime)[:-_KEPT]:
            file.unlink()
