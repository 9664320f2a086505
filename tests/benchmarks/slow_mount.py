"""A model of a shared file system: a read-only FUSE view of a folder that delays each request.

The kernel caches names and data until the view is unmounted, so a new mount is like a node that has
not seen the files yet. The structures are those of <linux/fuse.h>, protocol 7.31.
"""

import errno
import os
import struct
import threading
import time
from contextlib import contextmanager, suppress

from tests.support.commands import run
from tests.support.tools import require_root

THREADS = 16
BYTES_PER_SECOND = 1e9  # Of each request.
CACHE_SECONDS = 3600
MAX_REQUEST = 1 << 20
REQUEST, REPLY = struct.Struct("<IIQQ16x"), struct.Struct("<IiQ")
ASYNC_READ, PARALLEL_DIROPS, MAX_PAGES, KEEP_CACHE = 1, 1 << 18, 1 << 22, 2
INIT, READ = 26, 15
NO_REPLY = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET
NOT_DELAYED = (INIT, 18, 29)  # RELEASE and RELEASEDIR: no program waits for them.


@contextmanager
def slow_mount(source, target, delay):
    """Show `source` at `target`. Only other processes may use it, or this one could deadlock."""
    require_root()
    target.mkdir(parents=True, exist_ok=True)
    view = SlowView(source, delay)
    options = f"ro,fd={view.device},rootmode=40000,user_id=0,group_id=0,allow_other"
    run("mount", "-i", "-t", "fuse", "-o", options, "slow", target, pass_fds=[view.device])
    threads = [threading.Thread(target=view.serve, daemon=True) for _ in range(THREADS)]
    try:
        for thread in threads:
            thread.start()
        yield view
    finally:
        # Keep answering until the view has no user left. A loop device may outlast the command.
        run("umount", "--lazy", target)
        for thread in threads:
            thread.join()
        os.close(view.device)


class SlowView:
    """`requests` has the number of bytes of file data that each request returned."""

    def __init__(self, source, delay):
        self.device = os.open("/dev/fuse", os.O_RDWR)
        self.delay, self.requests = delay, []
        self.paths = {1: os.fsencode(source)}  # By inode number. FUSE gives the root number 1.
        self.handlers = {
            1: self.lookup, 3: self.getattr, 5: self.readlink, 14: self.open, READ: self.read,
            18: self.release, INIT: self.init, 27: self.open, 28: self.readdir, 29: self.release,
        }  # fmt: skip

    def serve(self):
        buffer = bytearray(1 << 14)
        with suppress(OSError):  # Reading fails once the view is unmounted.
            while size := os.readv(self.device, [buffer]):
                _, opcode, unique, node = REQUEST.unpack_from(buffer)
                if opcode not in NO_REPLY:
                    error, data = self.answer(opcode, node, bytes(buffer[REQUEST.size : size]))
                    header = REPLY.pack(REPLY.size + len(data), -error, unique)
                    with suppress(FileNotFoundError):  # The caller was killed.
                        os.writev(self.device, [header, data])

    def answer(self, opcode, node, body):
        if opcode not in self.handlers:
            return errno.ENOSYS, b""
        try:
            error, data = 0, self.handlers[opcode](self.paths.get(node), body)
        except OSError as failure:
            error, data = failure.errno, b""
        if opcode not in NOT_DELAYED:
            self.requests.append(len(data) if opcode == READ else 0)
            time.sleep(self.delay + len(data) / BYTES_PER_SECOND)
        return error, data

    def init(self, _, body):
        read_ahead = struct.unpack_from("<III", body)[2]
        flags, pages = ASYNC_READ | PARALLEL_DIROPS | MAX_PAGES, MAX_REQUEST // 4096
        return struct.pack(
            "<4I2H2IH34x", 7, 31, read_ahead, flags, THREADS, THREADS, 4096, 1, pages
        )

    def lookup(self, folder, body):
        path = os.path.join(folder, body.rstrip(b"\0"))
        try:
            status = os.lstat(path)
        except FileNotFoundError:  # With inode number 0, the kernel caches that the name is absent.
            return struct.pack("<4Q96x", 0, 0, CACHE_SECONDS, 0)
        self.paths[status.st_ino] = path
        entry = struct.pack("<4Q8x", status.st_ino, 0, CACHE_SECONDS, CACHE_SECONDS)
        return entry + attributes(status)

    def getattr(self, path, _):
        return struct.pack("<Q8x", CACHE_SECONDS) + attributes(os.lstat(path))

    def readlink(self, path, _):
        return os.readlink(path)

    def open(self, path, _):
        return struct.pack("<QI4x", os.open(path, os.O_RDONLY), KEEP_CACHE)

    def release(self, _, body):
        os.close(struct.unpack_from("<Q", body)[0])
        return b""

    def read(self, _, body):
        descriptor, offset, size = struct.unpack_from("<QQI", body)
        return os.pread(descriptor, size, offset)

    def readdir(self, folder, body):
        _, first, size = struct.unpack_from("<QQI", body)
        data = b""
        for following, name in enumerate(os.listdir(folder)[first:], first + 1):
            entry = struct.pack("<QQI4x", 1, following, len(name)) + name + bytes(-len(name) % 8)
            if len(data) + len(entry) > size:
                break
            data += entry
        return data


def attributes(status):
    times = [int(status.st_mtime)] * 3
    return struct.pack(
        "<6Q12x4I12x", status.st_ino, status.st_size, status.st_blocks, *times,
        status.st_mode, status.st_nlink, status.st_uid, status.st_gid,
    )  # fmt: skip
