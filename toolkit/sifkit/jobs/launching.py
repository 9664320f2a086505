"""How a script names hpcrun, and tells it the site."""

import os
import shutil
import sysconfig

from sifkit.core.errors import SifkitError
from sifkit.sites import Site, site_names


def find_launcher(given: str | None) -> str:
    """The absolute path of hpcrun, since not every scheduler gives a job the user's PATH.

    The one installed with sifkit comes first: HPCToolkit has a command of the same name.
    """
    search_path = f"{sysconfig.get_path('scripts')}:{os.environ.get('PATH', '')}"
    if not (found := shutil.which(given or "hpcrun", path=search_path)):
        raise SifkitError(
            f"cannot find the launcher {given or 'hpcrun'}, or it is not executable",
            hint="write one with `sifkit launcher -o hpcrun`, and add --launcher ./hpcrun",
        )
    return os.path.abspath(found)


def site_argument(name_or_path: str, site: Site, *, built_in: bool) -> str:
    """What hpcrun's --site needs: a name if the launcher holds the recipe, or else its file."""
    if built_in or name_or_path.lower() in site_names():
        return site.name
    return name_or_path if "/" in name_or_path else f"./{name_or_path}"
