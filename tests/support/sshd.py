"""A real OpenSSH server on loopback, with keys of its own."""

import getpass
import os
import shlex
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.commands import run
from tests.support.servers import LOOPBACK, daemon, free_ports
from tests.support.tools import require


@dataclass
class SshServer:
    port: int
    folder: Path

    @property
    def host(self):
        return f"{getpass.getuser()}@{LOOPBACK}"

    def command(self, port=None):
        """An ssh that reaches this server, or a relay on `port`, and reads no user's settings."""
        options = {
            "IdentityFile": self.folder / "user",
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.folder / "known_hosts",
            "HostKeyAlias": "test",
            "BatchMode": "yes",
            "KexAlgorithms": "curve25519-sha256",
            "Port": port or self.port,
        }
        words = [f"-o{name}={value}" for name, value in options.items()]
        return shlex.join([str(require("ssh")), "-F", os.devnull, *words])


@contextmanager
def sshd(folder):
    (port,) = free_ports(1)
    for name in ("host", "user"):
        run(require("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
    (folder / "known_hosts").write_text(f"test {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress {LOOPBACK}:{port}\n"
        f"HostKey {folder}/host\n"
        f"AuthorizedKeysFile {folder}/user.pub\n"
        f"SetEnv HOME={folder} PATH={folder}/bin:/usr/bin:/bin\n"
        "PidFile none\n"
        "StrictModes no\n"
        "PasswordAuthentication no\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # Its privilege separation needs this.
    argv = (require("sshd"), "-D", "-e", "-f", folder / "sshd_config")
    with daemon(*argv, log=folder / "sshd.log", port=port):
        yield SshServer(port, folder)
