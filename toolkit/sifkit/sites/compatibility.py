"""The vendors' rules for what runs where: device code on a GPU, and a toolkit on a driver."""

from collections.abc import Iterable
from typing import Literal

from hpcrun.fit import runs_on as runs_on
from sifkit.core.releases import Release
from sifkit.core.releases import release as release
from sifkit.sites.gpu import Gpus

Support = Literal["stated", "tolerated", "too old", "too new"]

# The oldest driver branch that runs any release of a CUDA major version.
OLDEST_DRIVER = {9: 384, 10: 410, 11: 450, 12: 525, 13: 580}
# The CUDA release that came with each driver branch.
DRIVER_RELEASES = {
    384: (9, 0), 410: (10, 0), 418: (10, 1), 440: (10, 2),
    450: (11, 0), 455: (11, 1), 460: (11, 2), 465: (11, 3), 470: (11, 4), 495: (11, 5),
    510: (11, 6), 515: (11, 7), 520: (11, 8),
    525: (12, 0), 530: (12, 1), 535: (12, 2), 545: (12, 3), 550: (12, 4), 555: (12, 5),
    560: (12, 6), 565: (12, 7), 570: (12, 8), 575: (12, 9),
    580: (13, 0), 590: (13, 1), 595: (13, 2),
}  # fmt: skip


def covers(targets: Iterable[str], gpu: str) -> bool:
    return any(runs_on(target, gpu) for target in targets)


def newest_cuda(driver: str) -> Release:
    """The CUDA release that `driver` ("535.86.10") came with, as nvidia-smi shows it: (12, 2)."""
    served = (cuda for branch, cuda in DRIVER_RELEASES.items() if (branch,) <= release(driver))
    return max(served, default=(0, 0))


def serves_cuda(driver: str, cuda: str) -> bool:
    """Whether cubins of CUDA `cuda` ("12.8", "13") run: any minor release does, no later major."""
    return release(cuda)[:1] <= newest_cuda(driver)[:1]


def compiles_ptx(driver: str, ptx_version: tuple[int, int]) -> bool:
    """Whether the driver can compile PTX, which unlike a cubin must be no newer than it is."""
    if release(driver)[:1] > (max(DRIVER_RELEASES),):
        return True  # Too new for the table to judge.
    major, minor = ptx_version
    # PTX 7.0 came with CUDA 11.0, and so on in step, except that 8.5 served both 12.5 and 12.6.
    return (major + 4, minor + (major == 8 and minor > 5)) <= newest_cuda(driver)


def rocm_support(gpus: Gpus, rocm: str) -> Support:
    """How the site's driver stands to ROCm `rocm`. A bare "7" gets the benefit of the doubt."""
    wanted = release(rocm)[:2]

    def bound(text: str | None) -> Release:
        return release(text)[: len(wanted)] if text else wanted

    if wanted < bound(gpus.rocm_oldest):
        return "too old"
    if wanted <= bound(gpus.rocm_newest):
        return "stated"
    return "tolerated" if wanted <= bound(gpus.rocm_tolerated or gpus.rocm_newest) else "too new"
