"""Which host paths the container sees."""

import os

from hpcrun.host import Failure, absolute, is_utf8

RUNTIME_BINDS = ("/dev", "/proc", "/sys", "/tmp", "/var/tmp")
# A host folder bound over one of these, or over a parent, would hide the image's own software.
IMAGE_FOLDERS = (
    "/opt/env", "/.singularity.d", "/etc", "/bin", "/sbin", "/lib", "/lib64",
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/share", "/usr/local/bin",
)  # fmt: skip


def within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def hides_image(path: str) -> bool:
    return within(path, "/opt/env") or any(within(folder, path) for folder in IMAGE_FOLDERS)


def spellings(path: str) -> "list[str]":
    """`path`, and what it becomes as each symbolic link in it is followed; the real one last."""
    names, parts, depth = [path], path.split("/"), 2
    while depth <= len(parts) and len(names) < 40:
        head = "/".join(parts[:depth])
        depth += 1
        if os.path.islink(head):
            target = os.path.join(os.path.dirname(head), os.readlink(head), *parts[depth - 1 :])
            names.append(os.path.normpath(target))
            parts, depth = names[-1].split("/"), 2
    return names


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
        self.add(os.path.realpath(source), target, *(["ro"] if mode == "ro" else []))

    def flags(self) -> "list[str]":
        """The fewest flags that give it all, each folder before what lies in it."""
        mounts, covered = dict(self.explicit), list(self.given)
        # What the user has bound in place stays as they bound it, read-only if they said so.
        covered += [name for name in mounts if mounts[name][0] == os.path.realpath(name)]
        for target in sorted(self.exposed):
            if not any(within(target, folder) for folder in covered):
                mounts.setdefault(target, (self.exposed[target], []))
                covered.append(target)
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
