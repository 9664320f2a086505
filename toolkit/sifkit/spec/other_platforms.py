"""Make a list of packages that was exported on Windows, macOS or another processor fit Linux."""

import re
from collections.abc import Sequence

from sifkit.formats.text import SourceLocation, Text
from sifkit.spec.conda_entries import PLATFORM, CondaEntry, add_conda
from sifkit.spec.draft import SpecDraft

# A package with one of these names shows where the list was exported.
ONLY_ON = {
    "Windows": r"vc|vc14_runtime|vs20\d\d_runtime|ucrt|(py)?winpty|m2w?(64)?-.+|.+_win-64",
    "macOS": r"python\.app|pyobjc-.+|.+_osx-(arm)?64",
    "another processor": r"ld_impl_linux-(aarch64|ppc64le)",
}
PREFIXES = {"Windows": r"[A-Za-z]:[\\/]", "macOS": r"/Users/|/opt/homebrew/"}
# These show nothing by themselves. In such a list, they are there only for that platform's sake.
PLATFORM_SUPPORT = re.compile(
    r"pywin32(-ctypes)?|win_inet_pton|win32_setctime|wincertstore|(console|powershell)_shortcut"
    r"|msys2-conda-epoch|libwinpthread|pthreads-win32|vcomp14|icc_rt|intel-openmp|libintl(-devel)?"
    r"|appnope|libcxx(-devel)?|llvm-openmp|libgfortran\d?|cctools|ld64|sigtool|tapi"
)
PORTABLE_BUILD = re.compile(r"(pyh[0-9a-f]{7}_|py_)?\d*|.*\*.*")  # Empty, noarch or a pattern.


def exported_on(packages: Sequence[CondaEntry], prefix: str) -> str | None:
    """The other platform that an export is from. `prefix` is its environment's folder."""
    if any(package.name == f"ld_impl_{PLATFORM}" for package in packages):
        return None
    systems = [system for package in packages if (system := _only_on(package))]
    if all(PORTABLE_BUILD.fullmatch(package.build) for package in packages) and not systems:
        return None
    systems += [system for system, start in PREFIXES.items() if re.match(start, prefix)]
    # Linux has libcxx too, but for an export from Linux we have already returned above.
    if any(package.name == "libcxx" and package.build for package in packages):
        systems.append("macOS")
    return systems[0] if systems else None


def adapt_to_linux(
    draft: SpecDraft, packages: Sequence[CondaEntry], system: str, at: SourceLocation
) -> None:
    """Take the builds, and the packages that only `system` needs, out of the draft's `packages`."""
    replaced = {package.normal_form for package in packages}
    draft.values["conda"] = [spec for spec in draft.values.get("conda", ()) if spec not in replaced]
    left_out = []
    for package in packages:
        if _only_on(package) or PLATFORM_SUPPORT.fullmatch(package.name):
            left_out.append(package.name)
        else:
            build = "" if "*" in package.build else package.build
            add_conda(draft, Text(package.text.removesuffix(build).rstrip("= "), package.text.at))
    dropped = f", and left out {', '.join(left_out)}" if left_out else ""
    draft.notice(at, f"is for {system}, so sifkit kept its versions but not its builds{dropped}")


def _only_on(package: CondaEntry) -> str | None:
    return next((name for name, only in ONLY_ON.items() if re.fullmatch(only, package.name)), None)
