"""Turn a pin into a file on this machine."""

from dataclasses import dataclass
from pathlib import Path

from sifkit import cache, net
from sifkit.errors import SifkitError, redact
from sifkit.files import sha256_file
from sifkit.packages.pins import DEFAULT_INDEX, CondaPin, PypiPin
from sifkit.settings import Settings


@dataclass(frozen=True)
class Supplier:
    downloader: net.Downloader
    settings: Settings
    folder: Path  # What local paths are relative to.

    def conda(self, pin: CondaPin) -> Path:
        def locate() -> str:
            return f"{self.settings.channel_url(pin.channel)}{pin.subdir}/{pin.file}"

        return self.downloader.fetch(pin.label, locate, pin.sha256)

    def pypi(self, pin: PypiPin) -> Path:
        """The wheel or source archive that `pin` names."""
        if pin.path:
            path = self.folder / pin.path
            if not path.is_file() or sha256_file(path) != pin.sha256:
                raise changed_since_locked(path)
            return path
        if url := cache.recall(self._address_key(pin)):
            try:
                return self.downloader.fetch(pin.label, lambda: str(url), pin.sha256)
            except SifkitError:
                pass  # Files move; ask the index.
        return self.downloader.fetch(pin.label, lambda: pin.url or self._locate(pin), pin.sha256)

    def note_address(self, pin: PypiPin, url: str) -> None:
        """Spare the first build a question to the index."""
        if pin.index and redact(url) == url:
            cache.remember(self._address_key(pin), url)

    def find(self, index: str, name: str, file: str) -> str | None:
        """The address of `file`, if the index has it."""
        urls = [index]
        if index == DEFAULT_INDEX:
            urls = [self.settings.default_index, *self.settings.extra_index_urls]
        return next(filter(None, (self._find_at(url, name, file) for url in urls)), None)

    def _find_at(self, index: str, name: str, file: str) -> str | None:
        import pypi_simple
        import requests

        index = self.downloader.with_credentials(index)
        if index.startswith("file:"):
            page = net.local_path(index) / name / "index.html"
            text = page.read_text() if page.is_file() else ""
            links = pypi_simple.ProjectPage.from_html(name, text, page.as_uri()).packages
        else:
            client = pypi_simple.PyPISimple(index, session=self.downloader.session)
            try:
                links = client.get_project_page(name, timeout=net.TIMEOUT).packages
            except pypi_simple.NoSuchProjectError:
                return None
            except requests.HTTPError as error:
                raise net.refusal(file, index, error.response.status_code) from None
            except (requests.RequestException, ValueError) as error:
                raise net.unreachable(index, error) from None
        return next((link.url for link in links if link.filename == file), None)

    def _locate(self, pin: PypiPin) -> str:
        if url := self.find(pin.index or DEFAULT_INDEX, pin.name, pin.file or ""):
            return url
        raise net.Vanished(
            f"cannot download {pin.label}: the index '{pin.index}' no longer lists {pin.file}",
            hint="it is gone upstream; use a mirror, or lock with --upgrade",
        )

    def _address_key(self, pin: PypiPin) -> str:
        return cache.key("address", pin.index, pin.sha256, repr(self.settings))


def changed_since_locked(path: Path) -> SifkitError:
    return SifkitError(
        f"{path} is missing, or has changed since it was locked",
        hint="restore it, or build from the spec, which updates the lock",
    )
