"""Keep downloaded models out of a small home folder.

This applies on login nodes too, so that a job without internet finds what was fetched for it.
"""

import os

from hpcrun import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcrun.launch import Launch

# For each variable: its folder under ~/.cache, and the other variables that would move that.
CACHES = {
    "HF_HOME": ("huggingface", ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"]),
    "TORCH_HOME": ("torch", []),
}


def cache_on_scratch(launch: "Launch", scratch: str) -> None:
    for name, (leaf, rivals) in CACHES.items():
        usual = os.path.expanduser(f"~/.cache/{leaf}")
        chosen = any(map(launch.get, [name, "XDG_CACHE_HOME", *rivals]))
        if chosen or host.entries(f"{usual}/hub") or host.entries(f"{usual}/datasets"):
            continue
        launch.default(name, os.path.join(scratch, ".cache", leaf))
        if name == "HF_HOME":  # The login must not move to where the whole project can read it.
            launch.default("HF_TOKEN_PATH", f"{usual}/token")
