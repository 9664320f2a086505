"""Send many small files, such as the user's code, to a folder on a host."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from sifkit.core import process, progress
from sifkit.net.retry import retry
from sifkit.store.host import Host
from sifkit.store.ssh import LOST_CONNECTION, rsync_command

REPLACED = ".sifkit-replaced"


def send_files(host: Host, files: Sequence[Path], folder: str) -> None:
    """Copy those of `files`, which are relative to the working folder, that differ on the host.

    Nothing there is deleted. Each replaced file is kept in REPLACED, since it may be a result.
    """
    now = f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%fZ}"
    argv = [
        *rsync_command(host, folder),
        "--files-from=-", "--from0", "--checksum", "--copy-links", "--perms",
        "--no-implied-dirs",  # Keep the modes of the folders there, and links to other disks.
        "--backup", f"--backup-dir={REPLACED}/{now}",
        ".", f"{host.name}:{folder}/",
    ]  # fmt: skip

    def attempt() -> None:
        host.log_in()
        try:
            process.run(argv, stdin="".join(f"./{file}\0" for file in files))
        except process.CommandError as error:
            what = f"cannot copy the working folder to {host.name}"
            raise host.explain(what, error, LOST_CONNECTION) from None

    with progress.task(f"Sending what changed in the working folder to {host.name}"):
        retry(attempt)
