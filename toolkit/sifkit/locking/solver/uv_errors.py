"""Turn the output of a failed uv run into an error for the user."""

import re

from hpcrun.shared.secrets import redact
from sifkit.core.default_index import DEFAULT_INDEX
from sifkit.core.errors import SifkitError
from sifkit.locking.solver.conflict import mentions
from sifkit.locking.solver.environment import SolverInputs
from sifkit.locking.solver.search import Search
from sifkit.locking.solver.uv_compile import PROJECT_NAME, PipRequest
from sifkit.net.failures import DISK_FAILURE, DISK_HINT, TransientError, hint_for
from sifkit.packages.fetcher import PackageFetcher
from sifkit.sources.failures import build_failure
from sifkit.spec import Requirements
from sifkit.spec.entries import name_of

NAME = r"[a-z0-9][a-z0-9-]*"
NAMES = re.compile(
    rf"(?<![\w./-])({NAME})(?:\[\S*\]|\{{[^}}]*\}})?(?:[=!~]=|[<>]| was not found)"
    rf"|versions? of ({NAME})"
)
# uv's advice about its other indexes names an option that sifkit does not have.
ABOUT_STRATEGY = re.compile(r"(?m)^.*--index-strategy.*\n?")


def names_in(output: str) -> set[str]:
    """The packages that uv's message is about."""
    return {name_of(before or after) for before, after in NAMES.findall(output)}


def explain(output: str, request: PipRequest, inputs: SolverInputs, search: Search) -> SifkitError:
    requirements, downloader = request.requirements, inputs.context.downloader
    detail = re.sub(r"(?m)^\s*(error:|cause:|[×╰├│─▶ ]+)\s*", "", output)  # noqa: RUF001
    detail = re.sub(r"file://\S*/installed/(\w+)-([^-]+)\S*", r"\1 \2", detail)
    detail = detail.replace(f"{PROJECT_NAME} depends on", "you require")
    entries = (*requirements.pip, *requirements.constraints)
    if downloader.offline and re.search("network was disabled|in the cache", detail):
        downloader.require_network("resolve these pip packages")
    if re.search(DISK_FAILURE, detail):
        return SifkitError(f"cannot resolve the pip packages: {detail}", hint=DISK_HINT)
    if label := failed_source(detail, requirements):
        return build_failure(label, detail)
    unknown = re.search(r"(\S+) was not found in the package registry", detail)
    unknown = unknown or re.search(r"there are no versions of ([\w.-]+)", detail)
    if unknown and not (downloader.offline or requirements.no_index):
        # uv also says this if an index wants a login. Our own request raises the real error.
        name = name_of(unknown[1])
        indexes = [requirements.index_url or DEFAULT_INDEX, *requirements.extra_index_urls]
        if name in requirements.package_indexes:
            indexes = [requirements.package_indexes[name]]
        search.indexes.require_access(name)
        for index in () if search.source_of(name) else indexes:
            PackageFetcher(inputs.context).find(index, name, "")
    if re.search("No solution found|conflicting URLs", detail):
        facts = [item.description for item in request.fixed_in(detail)]
        facts += [f"Python is {request.platform.python}"] if mentions(detail, "python") else []
        detail = re.sub(r"No solution found when resolving.*\n", "", detail)
        private = {
            name: i.url for name in sorted(names_in(detail)) if (i := search.source_of(name))
        }
        facts += [f"{name} comes only from {url}, which has it" for name, url in private.items()]
        conflict = inputs.formatter.conflict("pip", ABOUT_STRATEGY.sub("", detail), entries, facts)
        if private:
            conflict.hint = (
                f"{conflict.hint}; if you want the public {min(private)}, list it as "
                f"`{min(private)} --index-url default`"
            )
        return conflict
    if re.search(r"\((404|410) ", detail) and (gone := [e for e in entries if _url_in(e, detail)]):
        lines = [f"{inputs.formatter.where(entry)}, but that file is gone" for entry in gone]
        return SifkitError("\n".join(lines), hint="correct the URL, or ask for the package by name")
    if re.search("error sending request|Failed to fetch|Request failed", detail):
        return TransientError(f"cannot reach a package index: {detail}", hint=hint_for(detail))
    hint = "to avoid a build, choose a version that has a wheel, or take the package from conda"
    if "Git operation failed" in detail:
        hint = f"check the address and the revision; {hint_for(detail)}"
    return SifkitError(str(inputs.formatter.conflict("pip", detail, entries)), hint=hint)


def _url_in(entry: str, output: str) -> bool:
    url = re.search(r"https?://[^\s#]+", redact(entry))
    return bool(url and url[0] in redact(output))


def failed_source(output: str, requirements: Requirements) -> str | None:
    """The source whose build backend failed, or None if uv failed for another reason."""
    if not re.search("build backend returned|Call to `", output):
        return None
    if named := re.search(r"Failed to (?:download and )?build `(.+?)`", output):
        return named[1]
    # uv does not say which source failed if the spec gives only a path or a URL.
    nameless = [e.removeprefix("file:") for e in requirements.pip if re.match(r"[\w+]+:", e)]
    return redact(" or ".join(nameless)) or "a package"
