"""Push an image with rsync over SSH, to a host that cannot pull it.

rsync writes into a hidden folder next to the target, so that a second push can resume. The host
then checks the hash and renames the file. A job that has mounted the old image keeps using it.
"""

import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

from sifkit.core import process, progress
from sifkit.core.errors import SifkitError
from sifkit.core.results import PushedToHost
from sifkit.imagefile import open_image
from sifkit.net.failures import TransientError
from sifkit.net.retry import LONG_ATTEMPTS, retry
from sifkit.sites.launcher import launcher_script
from sifkit.store.integrity import hash_before_push
from sifkit.store.transfer import SET_STRIPES

DESTINATION = re.compile(r"(?P<host>(?:\w[\w.@+-]*@)?\w[\w.-]*):(?!//)(?P<path>[^\n\0]*)")
LOST_CONNECTION = (10, 12, 30, 35, 255)  # rsync's exit statuses.

PREPARE = f"""
case $path in "~") path=$HOME/ ;; /*) ;; *) path=$HOME/${{path#"~/"}} ;; esac
case $path in */) path=$path$name ;; *) [ ! -d "$path" ] || path=$path/$name ;; esac
mkdir -p "${{path%/*}}/"
cd "${{path%/*}}/"
name=${{path##*/}}
[ ! -e "./$name" ] || [ -f "./$name" ] || {{ echo "$path is not a regular file"; exit 1; }}
echo "sifkit: $PWD/$name"
if [ -f "./$name" ] && [ "$(wc -c < "./$name")" = "$size" ] && is_intact "./$name"; then
    echo "sifkit: current"
    exit
fi
command -v rsync > /dev/null || {{ echo "rsync is not installed there"; exit 1; }}
find . -maxdepth 1 -name '.sifkit-push-*' -mtime +7 -exec rm -rf {{}} + || true
mkdir -p "$work"
{shlex.join(SET_STRIPES)} "$work" 2> /dev/null || true
mkdir -p "$work/seed"
[ -f "./$name" ] || name=$(ls -t ./*.sif 2> /dev/null | head -n 1)
ln -fL "./$name" "$work/seed/image" 2> /dev/null || true
"""

FINISH = """
cd "${path%/*}/"
if [ -n "$sent" ]; then
    is_intact "$work/image" || { rm -rf "$work"; echo "the copy there has another hash"; exit 1; }
    mv -f "$work/image" "$path"
    rm -rf "$work"
fi
if [ ! -e hpcrun ]; then
    printf %s "$launcher" > "$work.hpcrun"
    chmod +x "$work.hpcrun"
    mv "$work.hpcrun" hpcrun
fi
"""


def push(path: Path, destination: str, ssh: str = "ssh") -> PushedToHost:
    """Copy an image to `[user@]host:path`; `ssh` is a command line, as for rsync's --rsh."""
    if not (match := DESTINATION.fullmatch(destination)):
        raise SifkitError(
            f"'{destination}' is neither a store nor a host",
            hint="write lumio://PROJECT/BUCKET/NAME:TAG, s3://BUCKET/NAME:TAG or USER@HOST:PATH",
        )
    if not shutil.which("rsync"):
        raise SifkitError("cannot push over SSH without rsync", hint="install it on this machine")
    with open_image(path) as image:
        size, sha256 = image.size, hash_before_push(image)
    work = f".sifkit-push-{sha256[:16]}"
    with _connect(ssh, match["host"]) as host:
        facts = {"sha256": sha256, "work": work, "size": str(size)}
        target, *current = host.run(PREPARE, path=match["path"], name=path.name, **facts)
        target = str(Path(target))
        if current:
            progress.note(f"{host.name}:{target} is up to date")
        else:
            partial = Path(target).with_name(work) / "image"
            retry(lambda: host.rsync(path, size, partial), LONG_ATTEMPTS)
        with progress.task(f"Checking the copy on {host.name}"):
            sent = "" if current else "yes"
            host.run(FINISH, path=target, sent=sent, launcher=launcher_script(), **facts)
    return PushedToHost(host=host.name, path=target, size=size, sha256=sha256)


@dataclass(frozen=True)
class _Host:
    ssh: Sequence[str]
    name: str

    def run(self, script: str, **values: str) -> list[str]:
        """Run a script on the host, and return the lines that it printed after "sifkit: ".

        The values are sent on standard input, so the user's login shell never sees them.
        """
        lines = [
            "set -e",
            *(f"{name}={shlex.quote(value)}" for name, value in values.items()),
            'is_intact() { [ "$(sha256sum < "$1")" = "$sha256  -" ]; }',
            script,
        ]
        try:
            output = process.run([*self.ssh, self.name, "sh"], stdin="\n".join(lines))
        except process.CommandError as error:
            raise SifkitError(
                f"cannot push to {self.name}: {_last_lines(error.output)}",
                hint=f"check that `ssh {self.name}` works, and that the folder is writable there",
            ) from None
        return re.findall("^sifkit: (.*)$", output, re.MULTILINE)

    def rsync(self, source: Path, size: int, target: Path) -> None:
        argv = [
            "rsync", "--rsh", " ".join(map(_quote_for_rsync, self.ssh)),
            "--protect-args",  # The login shell must not interpret the path.
            "--inplace", "--copy-dest=seed", "--ignore-times", "--copy-links",
            "--timeout=600", "--info=progress2", "--no-human-readable",
            str(source.absolute()), f"{self.name}:{target}",
        ]  # fmt: skip
        messages, done = [], 0
        with (
            progress.task(f"Pushing to {self.name}", size) as advance,
            Popen(argv, stdout=PIPE, stderr=STDOUT, errors="replace") as rsync,
        ):
            try:
                for line in rsync.stdout or ():
                    if report := re.match(r" *(\d+) +\d+%", line):
                        advance(int(report[1]) - done)
                        done = int(report[1])
                    else:
                        messages.append(line)
            except BaseException:
                rsync.terminate()
                raise
        if rsync.returncode:
            reason = _last_lines("".join(messages))
            message = f"cannot copy {source} to {self.name}: {reason}"
            hint = "push again, which resumes the copy"
            if re.search("No space|quota exceeded", reason):
                raise SifkitError(message, hint=f"free some space there and {hint}")
            if rsync.returncode in LOST_CONNECTION:
                raise TransientError(message, hint=hint)
            raise SifkitError(message, hint=hint)


@contextmanager
def _connect(ssh: str, name: str) -> Iterator[_Host]:
    """All steps share one connection, so the user types a password or one-time code only once."""
    try:
        words = shlex.split(ssh) or ["ssh"]
    except ValueError as error:
        raise SifkitError(f"cannot read the command `{ssh}`: {error}") from None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        options = ("ControlMaster=auto", f"ControlPath={folder}/ssh", "ControlPersist=20")
        host = _Host([*words, *(f"-o{option}" for option in options)], name)
        try:
            yield host
        finally:
            if Path(folder, "ssh").exists():
                with suppress(SifkitError):
                    process.run([*host.ssh, "-O", "exit", name])


def _quote_for_rsync(word: str) -> str:
    return "'" + word.replace("'", "''") + "'"


def _last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-4:])
