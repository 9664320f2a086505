"""Whether an image's GPU code runs on the GPUs here. `sifkit check` gives the full account."""

from hpcrun import gpus
from hpcrun.ranks import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcrun.image import Image
    from hpcrun.site import Recipe

# How the names start of the AMD processors that each of LLVM's generic targets covers.
GENERIC_TARGETS = {
    "gfx9-generic": ("gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"),
    "gfx9-4-generic": ("gfx942", "gfx950"),
    "gfx10-1-generic": ("gfx101",),
    "gfx10-3-generic": ("gfx103",),
    "gfx11-generic": ("gfx11",),
    "gfx12-generic": ("gfx120",),
    "amdgcnspirv": ("gfx",),
}


def runs_on(target: str, gpu: str) -> bool:
    """Whether code for `target` (`sm_60`, `compute_90`, `gfx90a`) runs on `gpu` (`6.1`, `gfx90a`).

    A cubin runs on its own and later minor versions, and PTX on anything later. The suffix `a`
    narrows either to one compute capability, and `f` to one major version.
    """
    if not target.startswith(("sm_", "compute_")) or gpu.startswith("gfx"):
        return target == gpu or gpu.startswith(GENERIC_TARGETS.get(target, ()))
    kind, _, digits = target.partition("_")
    built = divmod(number(digits.rstrip("af")), 10)
    capability = tuple(number(part) for part in gpu.split("."))
    if digits.endswith("a"):
        return capability == built
    any_later = kind == "compute" and not digits.endswith("f")
    return capability >= built and (any_later or capability[0] == built[0])


def misfit(image: "Image", recipe: "Recipe") -> "str | None":
    """A warning, if some package has no code for one of the GPUs."""
    code = _gpu_code(image)
    listed = recipe["gpus"]["models"] if recipe["gpus"] else []
    models = {model["name"]: model["target"] for model in listed}
    if models and not _unfit(code, models):
        return None
    models = _node_models() or models  # A site may have several kinds, or more than it lists.
    unfit = _unfit(code, models)
    if not unfit:
        return None
    packages = list(dict.fromkeys(package for package, _ in unfit))
    names = ", ".join(packages[:3]) + (" and more" if packages[3:] else "")
    lacking = dict.fromkeys(
        model if model == models[model] else f"{model} ({models[model]})" for _, model in unfit
    )
    return (
        f"{image.name} has no GPU code for {', '.join(lacking)} in {names};"
        f" for GPU work here, build it with --site {recipe['name']}"
    )


def _gpu_code(image: "Image") -> "dict[str, list[str]]":
    try:
        rows = image.facts().get("gpu", [])
        return {str(row["package"]): list(map(str, row["targets"])) for row in rows}
    except (KeyError, TypeError):  # A warning is not worth a refusal.
        return {}


def _unfit(code: "dict[str, list[str]]", models: "dict[str, str]") -> "list[tuple[str, str]]":
    return [
        (package, model)
        for package, targets in code.items()
        for model, gpu in models.items()
        if targets and not any(runs_on(target, gpu) for target in targets)
    ]


def _node_models() -> "dict[str, str]":
    names = [gpu.model for gpu in gpus.present()]
    if all(name.startswith("gfx") for name in names):
        return {name: name for name in names}
    from hpcrun.programs import answer

    table = answer(["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"])
    rows = [line.rpartition(", ") for line in table.splitlines()]
    return {name: capability for name, _, capability in rows}
