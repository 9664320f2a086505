"""Hold one package against a site's GPUs and their driver."""

from dataclasses import dataclass
from functools import cached_property
from posixpath import basename

from sifkit.formats.elf import Binary
from sifkit.gpu.device_code import GpuPackage
from sifkit.gpu.toolkits import NAMES, Torch, toolkit_releases
from sifkit.gpu.verdict import PackageFit, Verdict
from sifkit.sites.compatibility import compiles_ptx, rocm_support, runs_on, serves_cuda
from sifkit.sites.gpu import Gpus

BEST_FIRST = list(Verdict).index


@dataclass(frozen=True)
class PackageGpuCheck:
    package: GpuPackage
    gpus: Gpus
    torch: Torch | None

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """By GPU target; empty if the package has nothing to do with GPUs."""
        found = {model.target: self._verdict(model.target) for model in self.gpus.models}
        return {gpu: verdict for gpu, verdict in found.items() if verdict}

    @cached_property
    def vendor(self) -> str:
        """Whose GPUs the package is for: the site's, unless it has builds for the other's alone."""
        builds = self.package.vendors
        if not builds and self.torch and self.package.is_torch:
            builds = set(self.torch.toolkits)
        return min(builds) if builds and self.gpus.vendor not in builds else self.gpus.vendor

    @cached_property
    def releases(self) -> list[str]:
        return toolkit_releases(self.package, self.vendor, self.torch)

    @property
    def toolkit(self) -> str:
        return f"{NAMES[self.vendor]} {', '.join(self.releases)}".strip()

    @property
    def targets(self) -> list[str]:
        return self.package.targets([self.vendor])

    def row(self, gpu: str) -> PackageFit:
        return PackageFit(
            name=self.package.name,
            version=self.package.version,
            verdict=self.verdicts[gpu],
            toolkit=self.toolkit if self.releases else None,
            targets=tuple(self.targets),
            optional=self.package.optional,
        )

    def lacking(self, gpu: str) -> list[str]:
        """The names of the package's libraries that cannot run on `gpu`."""
        binaries = self.package.built_for(self.vendor).items()
        return [basename(path) for path, binary in binaries if not self._fit(binary, gpu).runs]

    def _verdict(self, gpu: str) -> Verdict | None:
        if self.vendor != self.gpus.vendor:
            return Verdict.OTHER_VENDOR
        if self.releases and not any(map(self._is_served, self.releases)):
            return Verdict.OLD_DRIVER
        if not (deciding := self.package.main_binaries(self.vendor)):
            return None
        best = min((self._fit(binary, gpu) for binary in deciding), key=BEST_FIRST)
        # A base holds much that its user never calls.
        if best.runs and self.package.kind != "base" and self.lacking(gpu):
            return Verdict.PARTLY
        return best

    def _is_served(self, release: str) -> bool:
        if self.vendor == "amd":
            return rocm_support(self.gpus, release) != "too new"
        return not self.gpus.driver or serves_cuda(self.gpus.driver, release)

    def _fit(self, binary: Binary, gpu: str) -> Verdict:
        usable = [target for target in binary.targets if runs_on(target, gpu)]
        if not usable:
            return Verdict.NO_KERNELS
        if not all(target.startswith("compute_") for target in usable):
            return Verdict.RUNS
        driver, ptx = self.gpus.driver, binary.ptx_version
        too_new = driver and ptx and not compiles_ptx(driver, ptx)
        return Verdict.NEWER_PTX if too_new else Verdict.COMPILED
