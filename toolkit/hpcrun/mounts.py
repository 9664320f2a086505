"""Which host paths the container sees."""

import os

from hpcrun.host import Failure, absolute, is_utf8

RUNTIME_BINDS = ("/dev", "/proc", "/sys", "/tmp", "/var/tmp")
PREFIXES = ("/opt/env", "/opt/base")
# A host folder bound over one of these, or over a parent, would hide the image's own software.
IMAGE_FOLDERS = (
    *PREFIXES, "/.singularity.d", "/etc", "/bin", "/sbin", "/lib", "/lib64",
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/share", "/usr/local/bin",
)  # fmt: skip


def within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def hides_image(path: str) -> bool:
    in_prefix = any(within(path, prefix) for prefix in PREFIXES)
    return in_prefix or any(within(folder, path) for folder in IMAGE_FOLDERS)


def spellings(path: str) -> "list[str]":
    """`path`, and what it becomes as each symbolic link in it is followed; the real one last."""
    names, link = [path], _first_link(path)
    while link and len(names) < 40:
        target = os.path.join(os.path.dirname(link), os.readlink(link))
        names.append(os.path.normpath(target + names[-1][len(link) :]))
        link = _first_link(names[-1])
    return names


def _first_link(path: str) -> str:
    parts = path.split("/")
    heads = ("/".join(parts[:depth]) for depth in range(2, len(parts) + 1))
    return next(filter(os.path.islink, heads), "")


class Mounts:
    def __init__(self) -> None:
        self.given = list(RUNTIME_BINDS)  # What the runtime binds without being asked.
        self.exposed: "dict[str, str]" = {}
        self.explicit: "dict[str, tuple[str, list[str]]]" = {}

    def expose(self, path: str) -> bool:
        """Make `path` lead inside where it does on the host, unless that would hide the image.

        A link that lies in a bound folder stays a link inside, so each step must be there too.
        """
        names = spellings(path)
        if any(map(hides_image, names)):
            return False
        self.exposed.update(dict.fromkeys(names, os.path.realpath(path)))
        return True

    def shows(self, path: str) -> bool:
        folders = [*self.given, *self.exposed]
        return all(any(within(name, folder) for folder in folders) for name in spellings(path))

    def add(self, source: str, target: str, *options: str) -> None:
        self.explicit[target] = (source, list(options))

    def add_bind(self, text: str) -> None:
        """Take a `--bind SRC[:DST[:ro]]`. A path that exists may itself hold colons."""
        parts = [text] if os.path.exists(text) else text.split(":")
        mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
        if len(parts) > 1 and not os.path.exists(":".join(parts)):
            source, target = ":".join(parts[:-1]), parts[-1]
        else:
            source, target = ":".join(parts), ""
        if not os.path.exists(source):
            raise Failure(
                f"--bind {text}: '{source}' does not exist",
                "write SRC[:DST[:ro]], with one --bind for each path",
            )
        if target and not target.startswith("/"):
            raise Failure(f"--bind {text}: '{target}' is not absolute", "write SRC[:DST[:ro]]")
        target = os.path.normpath(target or absolute(source))
        real = os.path.realpath(source)
        # In place, bind each spelling: a link to it may be visible inside, and lead past the bind.
        for name in spellings(target) if target == absolute(source) else [target]:
            self.add(real, name, *(["ro"] if mode == "ro" else []))

    def layout(self) -> "dict[str, tuple[str, list[str]]]":
        """The fewest mounts that give it all: for each target, its source and options."""
        mounts: "dict[str, tuple[str, list[str]]]" = {}
        # What the user has bound in place stays as they bound it, read-only if they said so.
        in_place = [
            name for name, (real, _) in self.explicit.items() if real == os.path.realpath(name)
        ]
        for target in sorted(self.exposed):
            if not any(within(target, folder) for folder in [*self.given, *in_place, *mounts]):
                mounts[target] = (self.exposed[target], [])
        mounts.update({self.landing(target): mount for target, mount in self.explicit.items()})
        return mounts

    def landing(self, target: str) -> str:
        """Where a mount on `target` ends up, since links in the bound folders lead on inside."""
        folders = [*self.given, *self.exposed]
        for name in spellings(target):
            link = _first_link(name)
            if not any(within(os.path.dirname(link), folder) for folder in folders):
                break
        return name

    def flags(self) -> "list[str]":
        """Each folder comes before what lies in it."""
        mounts = self.layout()
        return [word for target in sorted(mounts) for word in _flag(target, *mounts[target])]


def _flag(target: str, source: str, options: "list[str]") -> "list[str]":
    for path in (source, target):
        if not is_utf8(path) or "\r" in path:
            raise Failure(f"the runtime cannot bind {path!r}", "give it a plain UTF-8 name")
    if not set(source + target) & set(',:"\\ \t\n'):
        whole = [source] if source == target and not options else [source, target]
        return ["--bind", ":".join(whole + ([",".join(options)] if options else []))]
    # `--bind` cannot spell these characters; `--mount` is a line of CSV, but needs CE 3.9.
    fields = ["type=bind", f"src={source}", f"dst={target}", *options]
    return ["--mount", ",".join('"' + field.replace('"', '""') + '"' for field in fields)]
