"""Small dealings with this machine and its user."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class Failure(Exception):
    """A failure that names the thing and the cause; `hint` is the next step."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


def say(message: str) -> None:
    os.write(2, os.fsencode(f"hpcrun: {message}\n"))  # One write, so that ranks do not interleave.


def warn(message: str) -> None:
    """Warn once per node, however many tasks it has."""
    if is_first_on_node(os.environ):
        say(f"warning: {message}")


def is_first_on_node(environ: "Mapping[str, str]") -> bool:
    return environ.get("OMPI_COMM_WORLD_LOCAL_RANK", environ.get("SLURM_LOCALID", "0")) == "0"


def short_name() -> str:
    return os.uname().nodename.partition(".")[0]


def read(path: str) -> str:
    """The text of a small file, or nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def entries(folder: str) -> "list[str]":
    """The names in a folder, or none if it cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def which(name: str, path: str) -> "str | None":
    for folder in [""] if "/" in name else path.split(":"):
        program = os.path.join(folder, name)
        if os.path.isfile(program) and os.access(program, os.X_OK):
            return os.path.abspath(program)
    return None


def working_folder() -> str:
    """The working folder by the name that the user reached it by."""
    try:
        physical = os.getcwd()
    except OSError:
        raise Failure("the working folder no longer exists", "cd to one that does") from None
    logical = os.path.normpath(os.environ.get("PWD", physical))
    return logical if logical[0] == "/" and os.path.realpath(logical) == physical else physical


def absolute(path: str) -> str:
    """Like `abspath`, but `..` after a symbolic link leads where the kernel says it does."""
    if ".." in path.split("/"):
        return os.path.realpath(path)
    return "/" + os.path.normpath(os.path.join(working_folder(), path)).lstrip("/")


def private_folder(parent: str) -> str:
    """The user's own folder in a temporary folder that others may share, made if need be."""
    attempt = 0
    while True:  # Anyone could have taken a name first, and all ranks must agree on the next.
        path = os.path.join(parent, f"hpcrun-{os.geteuid()}" + (f".{attempt}" if attempt else ""))
        try:
            os.mkdir(path, 0o700)
        except FileExistsError:
            pass
        status = os.lstat(path)
        if status.st_uid == os.geteuid() and status.st_mode & 0o170077 == 0o040000:
            return path
        attempt += 1
        if attempt == 100:
            raise PermissionError(1, "no folder there stays private", parent)


def is_utf8(text: str) -> bool:
    raw = os.fsencode(text)
    return raw.decode(errors="ignore").encode() == raw
