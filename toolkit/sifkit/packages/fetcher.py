"""Find or download the file that a pin names."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpcrun.shared.secrets import redact
from sifkit.context import BuildContext
from sifkit.core import cache
from sifkit.core.default_index import DEFAULT_INDEX
from sifkit.core.errors import SifkitError, fill_address
from sifkit.core.files import sha256_file
from sifkit.core.url_variables import with_names
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.net.download import local_path
from sifkit.net.failures import NotFoundError, download_error, unreachable
from sifkit.net.public import public_indexes
from sifkit.userfiles.changes import require_unchanged

if TYPE_CHECKING:
    from pypi_simple import ProjectPage


class Link(NamedTuple):
    file: str
    url: str
    sha256: str | None = None
    published: datetime | None = None


@dataclass(frozen=True)
class PackageFetcher:
    context: BuildContext

    def conda(self, pin: CondaPin) -> Path:
        def locate() -> str:
            channel = self.context.settings.channel_url(fill_address(pin.channel))
            return f"{channel}{pin.subdir}/{pin.file}"

        return self.context.downloader.fetch(pin.label, locate, pin.sha256)

    def pypi(self, pin: PypiPin) -> Path:
        """The wheel or source archive that `pin` names."""
        if pin.path:
            require_unchanged(pin, self.context.folder)
            return self.context.folder / pin.path
        if self.context.downloader.offline and (path := self._on_disk(pin)):
            return path
        failure = None
        if url := cache.recall(self._address_key(pin)):
            try:
                return self.context.downloader.fetch(pin.label, lambda: str(url), pin.sha256)
            except SifkitError as error:
                failure = error  # The file may have moved, so ask the index.

        def locate() -> str:
            found = fill_address(pin.url) if pin.url else self._locate(pin)
            if failure and found == url:  # All its attempts have been made.
                raise failure
            return found

        return self.context.downloader.fetch(pin.label, locate, pin.sha256)

    def note_address(self, pin: PypiPin, url: str) -> None:
        """Remember the file's URL, so that the first build need not ask the index."""
        if pin.index and redact(with_names(url)) == url:
            cache.remember(self._address_key(pin), url)

    def find(
        self, index: str, name: str, file: str, sha256: str | None = None, *, local: bool = False
    ) -> str | None:
        """The address of `file`, if the index has it. With `local`, no server is asked."""
        links = (link for link in self._listed(index, name, local=local) if link.file == file)
        # Another index may have another file of the same name.
        return next(
            (link.url for link in links if not sha256 or link.sha256 in (None, sha256)), None
        )

    def file_names(self, index: str, name: str) -> list[str]:
        """The files that the index lists for a package."""
        return [link.file for link in self._listed(index, name)]

    def note_published(self, sha256: str | None, time: datetime | None) -> None:
        """Remember a date that is at hand, so that `published` need not ask the index."""
        if sha256 and time:
            cache.remember(cache.key("published", sha256), str(time.date()))

    def published(self, pin: PypiPin) -> date | None:
        """The day on which the index got the file, if it says so."""
        day = cache.recall(key := cache.key("published", pin.sha256))
        if day is None and pin.index and not self.context.downloader.offline:
            links = self._listed(pin.index, pin.name)
            time = next((link.published for link in links if link.file == pin.file), None)
            cache.remember(key, day := str(time.date()) if time else "")
        return date.fromisoformat(day) if day else None

    def _listed(self, index: str, name: str, *, local: bool = False) -> Iterator[Link]:
        """Each page is asked only when needed.

        A public index that fails is passed over. Any other may own the name, so the search stops.
        """
        failures, known = [], public_indexes()
        for page in self._pages(index, name, local=local):
            try:
                yield from self.links(page, name) if page.startswith("file:") or not local else ()
            except SifkitError as error:
                if not (known.is_open(page) or known.is_vendor(page)):
                    raise
                failures.append(error)
        if failures:
            raise failures[0]

    def _pages(self, index: str, name: str, *, local: bool) -> Iterator[str]:
        settings = self.context.settings
        if index == DEFAULT_INDEX:
            yield from settings.find_links  # To put the indexes in order, each must answer.
            urls = settings.indexes if local else self.context.private_first
        else:
            urls = [settings.mirror_of(fill_address(index))]
        yield from (f"{url.rstrip('/')}/{name}/" for url in urls)

    def links(self, url: str, name: str) -> Iterator[Link]:
        """The files on a page, or in a folder."""
        from pypi_simple import ProjectPage

        packages = []
        if not url.startswith("file:"):
            packages = page.packages if (page := self._get_page(url, name)) else []
        else:
            path = local_path(url)
            if path.is_dir():
                yield from (Link(file.name, file.as_uri()) for file in path.iterdir())
                path /= "index.html"
            if path.is_file():
                packages = ProjectPage.from_html(name, path.read_bytes(), path.as_uri()).packages
        for item in packages:
            yield Link(item.filename, item.url, item.digests.get("sha256"), item.upload_time)

    def _get_page(self, url: str, name: str) -> "ProjectPage | None":
        import pypi_simple

        try:
            reply = self.context.downloader.get(url, {"Accept": pypi_simple.ACCEPT_ANY})
            # An index on S3, such as PyTorch's, answers 403 for a package that it does not have.
            is_public = not self.context.downloader.authorization(url)
            if reply.status_code == 404 or (reply.status_code == 403 and is_public):
                return None
            if not reply.ok:
                raise download_error(name, url, reply.status_code)
            return pypi_simple.ProjectPage.from_response(reply, name)
        except (pypi_simple.UnsupportedRepoVersionError, ValueError) as error:
            raise unreachable(url, error) from None

    def _on_disk(self, pin: PypiPin) -> Path | None:
        """Look for the file in a local index or folder of wheels, which needs no network."""
        url = pin.index and self.find(pin.index, pin.name, pin.file or "", local=True)
        path = local_path(url) if url and url.startswith("file:") else None
        return path if path and path.is_file() and sha256_file(path) == pin.sha256 else None

    def _locate(self, pin: PypiPin) -> str:
        find = partial(self.find, pin.index or DEFAULT_INDEX, pin.name, pin.file or "")
        if url := find(pin.sha256) or find():  # Downloading a changed file gives the best error.
            return url
        if pin.index == DEFAULT_INDEX:
            raise NotFoundError(
                f"cannot download {pin.label}: no index in this machine's settings has {pin.file}",
                hint="if it came from a private index, name that in PIP_EXTRA_INDEX_URL; "
                "if it was removed from its index, use a mirror, or lock with --upgrade",
            )
        raise NotFoundError(
            f"cannot download {pin.label}: the index '{pin.index}' no longer lists {pin.file}",
            hint="use a mirror, or lock with --upgrade",
        )

    def _address_key(self, pin: PypiPin) -> str:
        places = [redact(url) for url in self.context.settings.addresses]
        return cache.key("address", pin.index, pin.sha256, places)
