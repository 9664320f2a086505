"""What uv is told about this machine, whether it resolves a spec or equips a source build."""

import os
import re
from pathlib import Path
from typing import Any

from sifkit.context import BuildContext
from sifkit.core import cache
from sifkit.spec import Requirements

# These would change the result behind the lock's back, or break the Python that uv starts.
DROPPED_VARIABLES = re.compile(
    r"UV_(?!HTTP_|KEYRING_PROVIDER|CONCURRENT_).*|PYTHON(PATH|HOME)|VIRTUAL_ENV|CONDA_PREFIX"
)


def uv_environment(context: BuildContext) -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not DROPPED_VARIABLES.fullmatch(k)}
    ours = {
        "UV_CACHE_DIR": str(cache.folder("resolvers/uv")),
        "UV_NO_WRAP": "1",
        "UV_PYTHON_DOWNLOADS": "never",
    }
    return kept | ours | context.downloader.network.variables


def index_options(
    requirements: Requirements, context: BuildContext, *folders: Path
) -> dict[str, Any]:
    """The spec's indexes and the user's own, with their credentials, for a uv.toml's [pip]."""
    settings, address = context.settings, context.index_address
    links = [
        link if "://" in link else str(context.folder.resolve() / link)
        for link in requirements.find_links
    ]
    main = requirements.index_url or settings.index_url
    # pip, for which most specs are written, takes the best version from any index.
    first_index = settings.first_index and not requirements.extra_index_urls
    options = {
        "index-url": main and address(main),
        "extra-index-url": [
            *map(address, (*requirements.extra_index_urls, *settings.extra_index_urls))
        ],
        "no-index": requirements.no_index or settings.no_index,
        "find-links": [*map(str, folders), *map(address, (*links, *settings.find_links))],
        "index-strategy": "first-index" if first_index else "unsafe-best-match",
    }
    return {key: value for key, value in options.items() if value}
