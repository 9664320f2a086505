"""Check a finished image against a site, from its documents and a few small files."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import ConfigDict

from sifkit.checking.libraries import describe_missing, find_missing
from sifkit.checking.loader import Loader
from sifkit.checking.report import GpuFit, Report
from sifkit.core.model import Model, require_version
from sifkit.formats.squashfs import Squashfs
from sifkit.gpu.device_code import gpu_packages
from sifkit.gpu.messages import cpu_only_torch, describe_faults
from sifkit.gpu.package_check import PackageGpuCheck
from sifkit.gpu.toolkits import Torch, find_torch
from sifkit.gpu.verdict import PackageFit, Verdict
from sifkit.imagefile import ImageFile
from sifkit.imagefile.index import BINARIES_OBJECT, RUN_OBJECT
from sifkit.imagefile.inventory import Inventory
from sifkit.sites.gpu import GpuModel, Gpus

Document = TypeVar("Document", bound=Model)


class _Run(Model):
    """The part of sifkit-run.json that bears on fit."""

    model_config = ConfigDict(extra="ignore")

    site: str
    prefix: str
    python: str | None = None
    variables: Mapping[str, str] = {}
    cpu_only: bool = False
    driver: str | None = None


def check_image(image: ImageFile, gpus: Gpus | None, site_name: str) -> Report:
    """How `image` fits a site. With no GPUs, or a spec that wants none, only libraries count."""
    run = _read(image, RUN_OBJECT, _Run)
    packages = gpu_packages(_read(image, BINARIES_OBJECT, Inventory))
    partition = image.root_partition()
    files = Squashfs(image.file.fileno(), partition.offset, partition.size, image.name)

    library_path = run.variables.get("LD_LIBRARY_PATH", "")
    loader = Loader(files, packages, f"{run.prefix}/bin/python", library_path)
    missing = tuple(find_missing(packages, loader))
    unsupplied = tuple(describe_missing(missing))
    if not gpus or run.cpu_only:
        return Report(site=site_name, missing_libraries=missing, warnings=unsupplied)

    if run.driver and run.site == site_name and gpus.vendor == "nvidia":
        gpus = gpus.model_copy(update={"driver": run.driver})
    torch = find_torch(files, packages, f"{run.prefix}/lib/python{run.python}/site-packages")
    cases = [PackageGpuCheck(package, gpus, torch) for package in packages]
    errors, warnings = describe_faults(cases, site_name)
    if torch and not torch.toolkits:
        warnings.append(cpu_only_torch(torch.version, site_name))
    return Report(
        site=site_name,
        driver=gpus.driver,
        gpus=tuple(_table(model, cases, torch) for model in gpus.models),
        missing_libraries=missing,
        errors=tuple(errors),
        warnings=(*warnings, *unsupplied),
    )


def _table(model: GpuModel, cases: list[PackageGpuCheck], torch: Torch | None) -> GpuFit:
    rows = [case.row(model.target) for case in cases if case.verdicts]
    if torch and not torch.toolkits:
        rows.insert(0, PackageFit(name="torch", version=torch.version, verdict=Verdict.CPU_ONLY))
    return GpuFit(name=model.name, target=model.target, packages=tuple(rows))


def _read(image: ImageFile, name: str, model: type[Document]) -> Document:
    data = image.json(name)
    require_version(data, 1, image.name)
    return model.parse(data, f"{image.name}: {name}", hint="copy or build it again")
