"""A broker's disk: real files in a temporary folder, and a record of what a power cut would leave of them.

Nothing is really synced. A sync only notes a file's content, or a folder's names.
"""

import errno
import io
import os
import shutil
from typing import NamedTuple

from kafkalite.log import files


class Inode:
    __slots__ = ("flips", "modified_ms", "synced")

    def __init__(self, synced, modified_ms=0):
        self.synced = synced  # a file's bytes, or a folder's inodes by name
        self.modified_ms = modified_ms
        self.flips = {}  # by position, the byte that was there before a bit was flipped


class Saved(NamedTuple):
    """A file in an image. An image of a folder is a dict of images by name."""

    content: bytes
    modified_ms: int
    flips: dict[int, int]


class Disk(files.Disk):
    """It outlives the broker's processes."""

    reserve_bytes = 16 << 10
    change_room_bytes = 1 << 10

    def __init__(self, path, wall_ms, random_id):
        self.path = path
        self.random_id = random_id
        self.fails_after = None  # how many more operations succeed, while it is failing
        self.capacity_bytes = None  # while it has a limit. Each name takes a byte too
        self._wall_ms = wall_ms
        self.restore({})

    # What the broker calls

    def open(self, path, mode):
        is_new = not os.access(path, os.F_OK)
        self._operate(path, room_bytes=is_new)
        file = _File(path, mode)
        file.disk, number = self, os.fstat(file.fileno()).st_ino
        if is_new:
            self._inodes[number] = Inode(b"")
        inode = self._inode(number)
        inode.modified_ms = self._wall_ms()
        if "w" in mode:
            inode.flips = {}
        return file

    def writev(self, descriptor, parts):
        self._operate(None, room_bytes=1)
        status = os.fstat(descriptor)
        inode = self._inode(status.st_ino)
        inode.modified_ms = self._wall_ms()
        if inode.flips:
            inode.flips = {at: byte for at, byte in inode.flips.items() if at < status.st_size}
        return os.write(descriptor, b"".join(parts)[: self.room_bytes()])

    def mkdir(self, path):
        if not path.exists():
            self._operate(path, room_bytes=1)
            path.mkdir()
            self._inodes[path.stat().st_ino] = Inode({})

    def sync(self, path, *, folder=False):
        self._operate(path)
        if folder:
            self._inode(os.stat(path).st_ino, True).synced = {
                entry.name: self._inode(entry.inode(), entry.is_dir()) for entry in _entries(path)
            }
        else:
            content, inode = self._read(path)
            inode.synced = content

    def space(self, path):
        return (1 << 40, 1 << 40) if self.capacity_bytes is None else (self.room_bytes(), self.capacity_bytes)

    def modified_ms(self, path):
        return self._inode(os.stat(path).st_ino).modified_ms

    # What the faults and the checker call

    def read(self, path):
        """The file's inode, and its content as it was written."""
        content, inode = self._read(path)
        for at, byte in inode.flips.items():
            if at < len(content):
                content = b"%b%c%b" % (content[:at], byte, content[at + 1 :])
        return inode, content

    def everything(self):
        """The bytes of all its files, as they now are."""
        return b"\n".join(self._read(path)[0] for path in self.paths())

    def paths(self):
        return sorted(f"{folder}/{name}" for folder, _, names in os.walk(self.path) for name in names)

    def used_bytes(self):
        return _size_bytes(self.path)

    def room_bytes(self):
        return None if self.capacity_bytes is None else max(0, self.capacity_bytes - self.used_bytes())

    def flip(self, path, position, bit):
        content, inode = self._read(path)
        inode.flips.setdefault(position, content[position])
        with open(path, "r+b") as file:
            file.seek(position)
            file.write(bytes([content[position] ^ 1 << bit]))

    def image(self):
        return self._image(self.path, lambda content, _: content)

    def restore(self, image):
        """Afterwards all of it is synced."""
        shutil.rmtree(self.path, ignore_errors=True)
        self._inodes = {}
        self._root = self._restore(self.path, image)

    def cut_power(self, random):
        """Either every change of a name had reached the journal, or only those that were synced."""

        def surviving(content, inode):
            synced = inode.synced
            if content == synced or not content.startswith(synced):
                return content if content == synced else random.choice([content, synced])
            return content[: random.choice([len(synced), random.randint(len(synced), len(content))])]

        self.restore(self._image(self.path, surviving) if random.random() < 0.6 else _synced(self._root))

    def _operate(self, path, room_bytes=0):
        if self.fails_after is not None:
            self.fails_after -= 1
            if self.fails_after < 0:
                raise OSError(errno.EIO, "the simulated disk fails", path and str(path))
        if room_bytes and self.room_bytes() == 0:
            raise _full()

    def _inode(self, number, is_folder=False):
        return self._inodes.get(number) or self._inodes.setdefault(number, Inode({} if is_folder else b""))

    def _read(self, path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            status = os.fstat(descriptor)
            return os.read(descriptor, status.st_size), self._inode(status.st_ino)
        finally:
            os.close(descriptor)

    def _image(self, path, choose):
        image = {}
        for entry in _entries(path):
            if entry.is_dir():
                image[entry.name] = self._image(entry.path, choose)
            else:
                content, inode = self._read(entry.path)
                image[entry.name] = Saved(choose(content, inode), inode.modified_ms, dict(inode.flips))
        return image

    def _restore(self, path, image):
        if isinstance(image, Saved):
            with open(path, "wb", buffering=0) as file:
                file.write(image.content)
            inode = Inode(image.content, image.modified_ms)
            inode.flips.update(image.flips)
        else:
            os.mkdir(path)
            inode = Inode({name: self._restore(f"{path}/{name}", each) for name, each in image.items()})
        self._inodes[os.stat(path).st_ino] = inode
        return inode


class _File(io.FileIO):
    def write(self, content):
        room_bytes = self.disk.room_bytes()
        if room_bytes is not None and room_bytes < len(content):
            super().write(content[:room_bytes])
            raise _full()
        return super().write(content)


def _full():
    return OSError(errno.ENOSPC, "the simulated disk is full")


def _entries(path):
    return sorted(
        (entry for entry in os.scandir(path) if entry.name != ".lock"), key=lambda entry: entry.name
    )


def _size_bytes(path):
    return sum(
        1 + (_size_bytes(each.path) if each.is_dir() else each.stat().st_size) for each in _entries(path)
    )


def _synced(inode):
    if isinstance(inode.synced, dict):
        return {name: _synced(each) for name, each in inode.synced.items()}
    return Saved(inode.synced, inode.modified_ms, inode.flips)
