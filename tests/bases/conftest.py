import pytest

from tests.support import podman
from tests.support.registry import Registry, serve
from tests.support.rootfs import system_layer


@pytest.fixture(autouse=True)
def no_logins_or_engine(tmp_path, monkeypatch):
    """Keep the developer's registry logins and container engine out of reach."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    for name in ("DOCKER_CONFIG", "DOCKER_CONTEXT", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIFKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    return folder


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with serve(folder, folder / "storage") as host:
        yield Registry(host, folder / "storage")


@pytest.fixture(scope="session")
def system_image(registry):
    return registry.push("system:12", [system_layer()], env=["PATH=/usr/bin", "FROM_BELOW=yes"])


@pytest.fixture(scope="session")
def podman_service(tmp_path_factory, registry):
    with podman.service(tmp_path_factory.mktemp("podman"), registry.host) as address:
        yield address


@pytest.fixture
def engine(no_logins_or_engine, podman_service, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", podman_service)


@pytest.fixture
def builder(apptainer, monkeypatch):
    """Apptainer alone builds here: SingularityCE's `build` contacts its maker's servers."""
    monkeypatch.setenv("HPCRUN_RUNTIME", str(apptainer))
    monkeypatch.setenv("APPTAINER_NOHTTPS", "true")
