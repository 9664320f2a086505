"""With this folder on PYTHONPATH, Python lacks what it lacks on a Mac, and says that it is one."""

import errno
import mmap
import os
import re
import select
import signal
import socket
import sys
import time

LINUX_ONLY = {
    os: r"sched_(?!yield).*|posix_f(advise|allocate)|POSIX_FADV_.*|copy_file_range|splice|fdatasync"
    r"|pipe2|memfd_create|eventfd.*|pidfd_open|getrandom|[gs]etres[ug]id|.*xattr|unshare|setns"
    r"|waitid|O_(TMPFILE|PATH|DIRECT|NOATIME|LARGEFILE)|ST_NO(EXEC|DEV|ATIME)|RWF_.*",
    mmap: r"MADV_(REMOVE|.*HUGEPAGE|.*FORK|.*DUMP)|MAP_POPULATE",
    select: r"epoll",
    signal: r"sigtimedwait|sigwaitinfo|pidfd_send_signal|SIGPWR|SIGRTM..",
    socket: r"TCP_(KEEPIDLE|CORK|QUICKACK|USER_TIMEOUT)|SO_PEERCRED|SOCK_(CLOEXEC|NONBLOCK)",
    time: r"CLOCK_(BOOTTIME|TAI)",
}
for module, names in LINUX_ONLY.items():
    for name in filter(re.compile(names).fullmatch, dir(module)):
        delattr(module, name)

system = os.uname_result(("Darwin", *os.uname()[1:4], "arm64"))
os.uname = lambda: system


def hide_linux_folders(event, arguments):
    is_access = event in ("open", "os.listdir", "os.scandir")
    if is_access and re.match(r"/(proc|sys|dev/shm)(/|$)", str(arguments[0])):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])


sys.addaudithook(hide_linux_folders)
