"""A Podman service with its own socket, storage and settings."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import daemon
from tests.support.tools import require, require_root

# These suit a CI container: no systemd, no CAP_SYS_RESOURCE, and cgroups that crun refuses.
SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
netns = "none"

[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
"""


@contextmanager
def service(folder, registry):
    """Yield the value for DOCKER_HOST. It may pull from `registry` without TLS."""
    require_root()
    require("runc")
    (settings := folder / "containers.conf").write_text(SETTINGS)
    registries = folder / "registries.conf"
    registries.write_text(f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n')
    env = {
        **os.environ,
        "CONTAINERS_CONF": str(settings),
        "CONTAINERS_REGISTRIES_CONF": str(registries),
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path has a length limit.
        socket, log = Path(short, "socket"), folder / "podman.log"
        argv = [
            require("unshare"), "--mount",  # Its mounts end with it.
            require("podman"), "--root", folder / "storage",
            "--runroot", f"{short}/run", "--tmpdir", f"{short}/tmp",
            "system", "service", "--time", "0", f"unix://{socket}",
        ]  # fmt: skip
        with daemon(*argv, log=log, env=env) as process:
            while not socket.exists():
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield f"unix://{socket}"
