"""Solve again with each limit that an old package needs, and say what that changed."""

from collections.abc import Callable

from sifkit.core.errors import SifkitError
from sifkit.locking.gpu.requirement_edits import add_conda
from sifkit.locking.gpu.resolution import GpuResolution, held_back, versions_of
from sifkit.locking.limits.evidence import Finding, find_unmet
from sifkit.locking.limits.known import Limit
from sifkit.locking.solver.environment import Environment, SolverInputs, names_one_python
from sifkit.net.failures import TransientError
from sifkit.spec import Requirements

Choose = Callable[[Requirements], GpuResolution]


def apply_limits(
    inputs: SolverInputs, choose: Choose, requirements: Requirements, result: GpuResolution
) -> GpuResolution:
    """`result` is what `choose` gave for `requirements`. The spec's own versions always win."""
    first, tried = result.environment, set[tuple[Limit, bool]]()
    notes, warnings = {}, {}
    while finding := _next_finding(inputs, result.environment, tried):
        limit, why = finding.limit, f"{finding.pin.label} {finding.limit.reason}"
        tried.add((limit, finding.is_certain))
        limited = _with_limit(requirements, limit, result.environment)
        if (found := _try(choose, limited)) and _is_better(inputs, finding, result, found):
            python = found.environment.python
            moved = limit.python and python != result.environment.python
            notes[limit.package] = (
                limit.entry + f" and Python {python}" * bool(moved) + f", because {why}"
            )
            result, requirements = found, limited
        elif finding.is_certain:
            warnings[limit.entry] = (
                f"{finding.pin.label} needs {limit.entry}, which the spec does not allow; "
                f"ask for a newer {finding.pin.name}, or allow an older {limit.package}"
            )
    older = held_back(inputs, first, result.environment, "to suit these limits", notes.keys())
    result.notes += [*notes.values(), *older]
    result.warnings += warnings.values()
    return result


def _next_finding(
    inputs: SolverInputs, environment: Environment, tried: set[tuple[Limit, bool]]
) -> Finding | None:
    for finding in find_unmet(environment, inputs):
        if tried & {(finding.limit, True), (finding.limit, finding.is_certain)}:
            continue
        if finding.is_certain or not _was_locked(inputs, finding, environment):
            return finding
    return None


def _was_locked(inputs: SolverInputs, finding: Finding, environment: Environment) -> bool:
    """Whether the earlier lock has these two together. A doubt does not change locked versions."""
    earlier, package = inputs.earlier.versions if inputs.earlier else {}, finding.limit.package
    has_same_pin = earlier.get(finding.pin.name) == finding.pin.version
    return has_same_pin and earlier.get(package) == versions_of(environment).get(package)


def _with_limit(requirements: Requirements, limit: Limit, environment: Environment) -> Requirements:
    """The limited package keeps coming from where it does now: conda, or else pip."""
    python = limit.below if limit.package == "python" else limit.python
    if python and not names_one_python(requirements.python):
        allowed = (requirements.python or "").split("|")
        ranges = (f"{part}.*" if part.isdecimal() else part for part in allowed)
        narrowed = "|".join(f"{part},<{python}".lstrip(",") for part in ranges)
        requirements = requirements.model_copy(update={"python": narrowed})
    if limit.package == "python":
        return requirements
    is_from_conda = any(pin.name == limit.package for pin in environment.conda)
    if is_from_conda:
        return add_conda(requirements, f"{limit.package} <{limit.below}")
    return requirements.model_copy(
        update={
            "pip": (*requirements.pip, limit.entry),
            "only_binary": (*requirements.only_binary, limit.package),
        }
    )


def _try(choose: Choose, requirements: Requirements) -> GpuResolution | None:
    try:
        return choose(requirements)
    except TransientError:
        raise
    except SifkitError:  # A conflict, or an older source that cannot be built.
        return None


def _is_better(
    inputs: SolverInputs, finding: Finding, old: GpuResolution, new: GpuResolution
) -> bool:
    limit, before, after = finding.limit, old.environment, new.environment
    if not limit.is_met_by(versions_of(after).get(limit.package)):
        return False
    if before.python_base and not after.python_base:
        return False
    if finding.is_certain:
        return True
    return not held_back(inputs, before, after, apart_from=[limit.package])
