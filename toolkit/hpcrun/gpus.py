"""This node's GPUs, from the drivers' own files. Asking the vendors' tools takes much longer."""

import os

from hpcrun import host
from hpcrun.ranks import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

NVIDIA, AMD = "/proc/driver/nvidia", "/sys/class/kfd/kfd/topology/nodes"


class Gpu:
    def __init__(self, model: str, bus: str, device: str) -> None:
        self.model, self.bus = model, bus
        self.usable = os.access(device, os.R_OK)  # A job's cgroup hides the others.


def present() -> "list[Gpu]":
    """The GPUs that this process may use, in the order of their PCI buses."""
    found = []
    for address in host.entries(f"{NVIDIA}/gpus"):
        facts = _table(f"{NVIDIA}/gpus/{address}/information", ":")
        device = f"/dev/nvidia{facts.get('Device Minor')}"
        found.append(Gpu(facts.get("Model", "NVIDIA"), address[-7:-5].lower(), device))
    for node in host.entries(AMD):
        facts = _table(f"{AMD}/{node}/properties", " ")
        version = number(facts.get("gfx_target_version"))  # 90010 is gfx90a; CPUs have 0.
        if version:
            model = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            bus = f"{number(facts.get('location_id')) >> 8:02x}"
            found.append(Gpu(model, bus, f"/dev/dri/renderD{facts.get('drm_render_minor')}"))
    return sorted([gpu for gpu in found if gpu.usable], key=lambda gpu: gpu.bus)


def driver() -> "str | None":
    for word in host.read(f"{NVIDIA}/version").split():
        if "." in word and word.replace(".", "").isdecimal():
            return word
    return host.read("/sys/module/amdgpu/version").strip() or None


def visible(environ: "Mapping[str, str]") -> "list[str] | None":
    """The GPUs that the environment narrows a process to, or None if it does not."""
    rocr, hip, cuda = (environ.get(f"{name}_VISIBLE_DEVICES") for name in ("ROCR", "HIP", "CUDA"))
    if os.path.isdir(f"{NVIDIA}/gpus"):  # Slurm may set every vendor's variable.
        rocr = hip = None
    elif hip is None and cuda != rocr:  # HIP reads this name too.
        hip = cuda
    if rocr is not None and hip is not None:  # HIP counts within what ROCr shows.
        shown = _devices(rocr)
        return [shown[int(at)] for at in _devices(hip) if number(at, len(shown)) < len(shown)]
    lists = [text for text in (rocr, hip, cuda) if text is not None]
    return _devices(lists[0]) if lists else None


def _devices(text: str) -> "list[str]":
    return [name for name in text.split(",") if name not in ("", "-1", "NoDevFiles")]


def _table(path: str, separator: str) -> "dict[str, str]":
    rows = [line.partition(separator) for line in host.read(path).splitlines()]
    return {key: value.strip() for key, _, value in rows}
