"""Bytes on the wire, speed beside rclone, and memory, against Ceph RGW over TLS on loopback.

python -m tests.benchmarks.transfer IMAGE CHANGED_IMAGE
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sifkit.progress import human_size
from tests.support import s3
from tests.support.commands import run
from tests.support.relay import Relay
from tests.support.tools import require

SIFKIT = (sys.executable, "-m", "sifkit")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    memory: int

    def beside(self, rclone: "Cost") -> str:
        return (
            f"{self.seconds / rclone.seconds:.2f}x ({self.seconds:.1f} s against "
            f"{rclone.seconds:.1f} s; CPU {self.cpu_seconds:.1f} s against "
            f"{rclone.cpu_seconds:.1f} s)"
        )


def measure(image: Path, changed_image: Path, work: Path) -> list[tuple[str, str]]:
    """Rows for a table. Each tool gets a server of its own, as the objects live in memory."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        rclone_push, rclone_pull = with_rclone(image, Path(folder))
    with (
        tempfile.TemporaryDirectory(dir=work) as folder,
        s3.ceph(Path(folder)) as server,
        Relay(server.port) as relay,
    ):
        name, copy = f"s3://{server.new_bucket()}/train", Path(folder, "train.sif")

        def on_the_wire(*arguments: object) -> str:
            costs.append(cost(*SIFKIT, *arguments, env=server.environment(relay.port)))
            count = relay.take_count()
            share = count / changed_image.stat().st_size
            return f"{share:.3%} ({human_size(count)}, {costs[-1].seconds:.1f} s)"

        push = cost(
            *SIFKIT, "push", image, f"{name}:v1", "--site", "local", env=server.environment()
        )
        pull = cost(*SIFKIT, "pull", f"{name}:v1", "-o", copy, env=server.environment())
        costs = [push, pull]
        changed = ("push", changed_image, "--site", "local")
        return [
            ("Image size", human_size(image.stat().st_size)),
            ("Push, time beside rclone", push.beside(rclone_push)),
            ("Pull, time beside rclone", pull.beside(rclone_pull)),
            ("Delta push, bytes on the wire", on_the_wire(*changed, f"{name}:v2")),
            ("Delta pull, bytes on the wire", on_the_wire("pull", f"{name}:v2", "-o", copy)),
            ("Identical push, bytes on the wire", on_the_wire(*changed, f"{name}:v3")),
            ("Peak memory of any transfer", human_size(max(item.memory for item in costs))),
        ]


def with_rclone(image: Path, folder: Path) -> tuple[Cost, Cost]:
    """rclone with the settings that `lumio-conf` gives it."""
    with s3.ceph(folder) as server:
        env = {**server.environment(), "AWS_CA_BUNDLE": None}
        server.write_rclone_settings(env["HOME"])
        remote = f"lumi-{s3.PROJECT}-private:{server.new_bucket()}/train.sif"
        copy = (require("rclone", "utilities"), "copyto")
        with image.open("rb") as file:  # Neither tool should pay for a cold disk cache.
            while file.read(1 << 24):
                pass
        push = cost(*copy, image, remote, env=env)
        return push, cost(*copy, remote, folder / "train.sif", env=env)


def cost(*argv: object, env: dict[str, object]) -> Cost:
    """Run a program under GNU time: a child of this process would inherit its peak memory."""
    result = run(require("time"), "--format", "%e %U %S %M", *argv, env=env)
    seconds, user, system, kilobytes = map(float, result.stderr.splitlines()[-1].split())
    return Cost(seconds, user + system, int(kilobytes * 1024))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        first, second = (Path(argument).absolute() for argument in sys.argv[1:])
        print("| Transfer | Result |\n|---|---|")
        for label, value in measure(first, second, Path(work)):
            print(f"| {label} | {value} |")
