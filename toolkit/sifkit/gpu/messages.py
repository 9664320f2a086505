"""Turn verdicts into errors and warnings that name the package, the GPUs and the next step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sifkit.core.prose import join
from sifkit.gpu.device_code import GpuPackage
from sifkit.gpu.package_check import PackageGpuCheck
from sifkit.gpu.toolkits import NAMES
from sifkit.gpu.verdict import Verdict, describe_gpus
from sifkit.sites.compatibility import OLDEST_DRIVER, release, rocm_support

VENDORS = {"nvidia": "NVIDIA", "amd": "AMD"}
# Packages that many use on CPUs alone, and what to ask for then.
CPU_BUILDS = {
    "xgboost": "`xgboost-cpu` in place of `xgboost`",
    "libxgboost": "`py-xgboost-cpu` in place of `xgboost`",
    "onnxruntime-gpu": "`onnxruntime` in place of `onnxruntime-gpu`",
}


class _Fault(NamedTuple):
    """A sentence without its subject, so that packages with the same fault share one."""

    is_error: bool
    predicate: str


def describe_faults(cases: Iterable[PackageGpuCheck], site: str) -> tuple[list[str], list[str]]:
    """The errors, and the warnings."""
    culprits: dict[_Fault, list[GpuPackage]] = defaultdict(list)
    for case in cases:
        for fault in _faults(case, site):
            culprits[fault].append(case.package)
    errors: list[str] = []
    warnings: list[str] = []
    for (is_error, predicate), packages in culprits.items():
        sentence = f"{_subject(packages)} {predicate}"
        if is_error:
            errors.append("; ".join([sentence, *_without_gpus(packages)]))
        else:
            warnings.append(sentence)
    return errors, warnings


def cpu_only_torch(version: str, site: str) -> str:
    return (
        f"torch {version} is a CPU-only build and will not use {site}'s GPUs; drop the CPU pin "
        f"and lock with `--site {site}`, or put `gpu: false` in sifkit.yaml if that is meant"
    )


def _faults(case: PackageGpuCheck, site: str) -> Iterator[_Fault]:
    found, package = set(case.verdicts.values()), case.package
    is_plugin = package.optional and not package.from_vendor  # Such as UCX's CUDA transport.
    if Verdict.OTHER_VENDOR in found:
        if not is_plugin:
            yield _Fault(True, _other_vendor(case, site))
    elif Verdict.OLD_DRIVER in found:
        yield _Fault(not is_plugin, _old_driver(case, site))
    elif found:
        yield from _kernel_faults(case, site)
        yield from _rocm_doubts(case, site)


def _other_vendor(case: PackageGpuCheck, site: str) -> str:
    gpus = f"{VENDORS[case.gpus.vendor]} GPUs ({describe_gpus(list(case.verdicts))})"
    return (
        f"cannot run on {site}'s {gpus}: the device code is {NAMES[case.vendor]}'s, for "
        f"{VENDORS[case.vendor]} GPUs; choose {NAMES[case.gpus.vendor]} or CPU builds, "
        f"and lock with `--site {site}`"
    )


def _old_driver(case: PackageGpuCheck, site: str) -> str:
    gpus = case.gpus
    if case.vendor == "amd":
        newest = gpus.rocm_tolerated or gpus.rocm_newest
        return (
            f"cannot run on {site}'s driver, which serves ROCm up to {newest}, "
            f"not {case.releases[0]}; choose a build for ROCm {newest} or older"
        )
    major = release(case.releases[0])[0]
    needed = f"driver {OLDEST_DRIVER[major]} or " if major in OLDEST_DRIVER else "one that is "
    return (
        f"cannot run on {site}'s driver {gpus.driver}: CUDA {major} needs {needed}newer; "
        f"choose a build for an older CUDA and lock with `--site {site}`, or, if the site has "
        f"upgraded, state its `driver` in sifkit.yaml"
    )


def _kernel_faults(case: PackageGpuCheck, site: str) -> Iterator[_Fault]:
    package, verdicts = case.package, case.verdicts
    if unfit := [gpu for gpu, verdict in verdicts.items() if not verdict.runs]:
        everywhere = len(unfit) == len(verdicts)
        where = f"cannot run on {site}'s GPUs of {describe_gpus(unfit)}"
        if package.optional:
            yield _Fault(False, f"{where}; only optional features are lost, so avoid those")
        else:
            yield _Fault(everywhere, f"{where}: {_cause(case)}; {_remedy(case, site, everywhere)}")
    if partly := [gpu for gpu, verdict in verdicts.items() if verdict == Verdict.PARTLY]:
        libraries = join(sorted({name for gpu in partly for name in case.lacking(gpu)}), most=4)
        yield _Fault(
            False,
            f"runs only in part on {site}'s GPUs of {describe_gpus(partly)}, which have no "
            f"kernels in {libraries}; avoid the features that these serve, or try another version",
        )


def _cause(case: PackageGpuCheck) -> str:
    cause = f"it has code for {join(case.targets)}"
    if Verdict.NEWER_PTX in case.verdicts.values():
        return f"{cause}, and driver {case.gpus.driver} is too old to compile the PTX"
    return f"{cause} only"


def _remedy(case: PackageGpuCheck, site: str, everywhere: bool) -> str:
    if not everywhere:
        fit = [gpu for gpu, verdict in case.verdicts.items() if verdict.runs]
        return f"ask the scheduler for GPUs of {describe_gpus(fit)}"
    if case.package.is_torch:
        return (
            f"lock with `--site {site}`, which picks a build that fits or names a version with one"
        )
    return "choose a version that was built for these GPUs"


def _rocm_doubts(case: PackageGpuCheck, site: str) -> Iterator[_Fault]:
    supports = {rocm_support(case.gpus, release) for release in case.releases}
    if case.vendor == "amd" and supports and "stated" not in supports:
        stated = f"ROCm {case.gpus.rocm_oldest or 'releases up'} to {case.gpus.rocm_newest}"
        doubt = "is known to work" if "tolerated" in supports else "may not work"
        yield _Fault(
            False,
            f"will use {case.toolkit}, which {doubt} although {site}'s driver is stated to serve "
            f"{stated}; if it fails, choose a build in that range",
        )


def _without_gpus(packages: Sequence[GpuPackage]) -> Iterator[str]:
    """Device code does not tell whether a package needs a GPU, or merely can use one."""
    for package in packages:
        if package.name in CPU_BUILDS:
            yield f"to run {package.name} on CPUs, ask for {CPU_BUILDS[package.name]}"
    chosen = (p.name for p in packages if not (p.from_vendor or p.is_torch or p.kind == "base"))
    if others := [name for name in chosen if name not in CPU_BUILDS]:
        yield f"if you run {join(others, most=4)} on CPUs only, set `allow_unfit: true`"


def _subject(packages: Sequence[GpuPackage]) -> str:
    """Name what the user asked for, and count the vendor's libraries that came with it."""
    chosen = [package.label for package in packages if not package.from_vendor]
    brought = len(packages) - len(chosen)
    if chosen and brought > 1:
        return join([*chosen, f"{brought} vendor libraries"])
    return join([package.label for package in packages], most=4)
