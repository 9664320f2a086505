"""Find Apptainer or SingularityCE, and work out what it needs to start on this machine."""

import os

from hpcrun import host
from hpcrun.host import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from hpcrun.site import Recipe

NAMES = ("apptainer", "singularity")
CAPABILITIES = """
    CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO
    SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME
    SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG
    WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE
"""


def install_prefix(environ: "Mapping[str, str]") -> str:
    """Where `sifkit runtime install` puts Apptainer."""
    data = environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.path.join(data, "sifkit", "runtime")


def is_in_container() -> bool:
    return os.path.isdir("/.singularity.d")


def find(recipe: "Recipe", environ: "Mapping[str, str]") -> "Runtime | None":
    """The runtime that the user named or loaded, else the site's, else the one we installed."""
    path, named = environ.get("PATH", os.defpath), environ.get("HPCRUN_RUNTIME")
    if is_in_container() and not named:  # One that is visible from here could not start.
        return None
    installed = os.path.join(install_prefix(environ), "bin", "apptainer")
    for name in [named] if named else [*NAMES, *recipe["runtime"]["paths"], installed]:
        program = host.which(name, path)
        if program:
            return Runtime(program)
    if named:
        raise Failure(
            f"HPCRUN_RUNTIME is '{named}', which is not a program",
            "set it to the path of apptainer or singularity, or unset it",
        )
    if not recipe["runtime"]["modules"]:
        return None
    from hpcrun.programs import from_modules

    program = from_modules(recipe["runtime"]["modules"], NAMES)
    return Runtime(program) if program else None


def missing(recipe: "Recipe") -> Failure:
    if is_in_container():
        return Failure("cannot start a container inside another", "run hpcrun on the host")
    return Failure(
        "found neither Apptainer nor SingularityCE",
        recipe["runtime"]["advice"] or "run `sifkit runtime install`, or set HPCRUN_RUNTIME",
    )


class Runtime:
    def __init__(self, program: str) -> None:
        self.program = program
        # Apptainer also installs itself as `singularity`.
        self.folder, self.flavour = os.path.split(os.path.realpath(program))
        self.lacking = _lacking_capabilities() if os.geteuid() == 0 else []

    def mount_method(self) -> str:
        """How it gets at an image's files: `kernel`, `fuse`, or `extract` where nothing mounts."""
        if os.geteuid() == 0 and "CAP_SYS_ADMIN" not in self.lacking:
            return "kernel"
        for libraries in ("libexec", "lib", f"lib/{os.uname().machine}-linux-gnu"):
            if os.path.exists(f"{self.folder}/../{libraries}/{self.flavour}/bin/starter-suid"):
                return "kernel"
        fuse = self.flavour == "apptainer" and os.access("/dev/fuse", os.R_OK | os.W_OK)
        return "fuse" if fuse else "extract"

    def setting(self, name: str, environ: "Mapping[str, str]") -> str:
        """The value of one of the runtime's own variables. Apptainer prefers its own spelling."""
        own = environ.get(f"APPTAINER_{name}") if self.flavour == "apptainer" else ""
        return own or environ.get(f"SINGULARITY_{name}", "")

    def flags(self) -> "list[str]":
        flags = []
        if "CAP_SYS_ADMIN" in self.lacking:
            flags += ["--userns"]
        elif self.lacking:  # For root the runtime asks for them all, and fails if one is refused.
            flags += ["--drop-caps", ",".join(self.lacking)]
        if self.flavour == "apptainer" and self.mount_method() == "extract":
            flags += ["--unsquash"]  # SingularityCE does this unasked.
        return flags


def _lacking_capabilities() -> "list[str]":
    bounding = host.read("/proc/self/status").partition("CapBnd:")[2].split()[:1] or ["-1"]
    last = int(host.read("/proc/sys/kernel/cap_last_cap") or 40)
    names, held = CAPABILITIES.split()[: last + 1], int(bounding[0], 16)
    return [f"CAP_{name}" for bit, name in enumerate(names) if not held >> bit & 1]
