"""Docker or Podman, through docker-py."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from sifkit.bases.builder import BUILD_ELSEWHERE
from sifkit.core.errors import SifkitError, redact

if TYPE_CHECKING:
    from docker import APIClient

CONNECT_SECONDS = 10
DOCKER_SOCKET = Path("/var/run/docker.sock")


def import_docker() -> ModuleType:
    try:
        import docker
    except ImportError:
        raise SifkitError(
            "a Dockerfile base needs docker-py, which is not installed",
            hint="install sifkit with its `docker` extra: sifkit[docker]",
        ) from None
    return docker


@contextmanager
def connect(source: str) -> Iterator["APIClient"]:
    """Connect to an engine. Later errors from it are reported as failures to build `source`."""
    docker = import_docker()
    import requests
    import urllib3

    errors = docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError
    environment = {**_podman_fallback(), **os.environ}
    try:
        client = docker.from_env(environment=environment, timeout=CONNECT_SECONDS)
    except (*errors, ValueError) as error:
        where = environment.get("DOCKER_HOST", "Docker's usual socket")
        raise SifkitError(
            f"{source} needs Docker or Podman, and neither answers at {redact(where)}: "
            f"{_root_cause(error)}",
            hint="start Docker, or run `podman system service --time 0` and set DOCKER_HOST; "
            f"or {BUILD_ELSEWHERE}",
        ) from None
    with closing(client):
        client.api.timeout = None  # The engine sends nothing while it prepares a large image.
        try:
            yield client.api
        except errors as error:
            raise SifkitError(
                f"cannot build {source}: {_root_cause(error)}",
                hint="try it with `docker build` or `podman build`",
            ) from None


def _podman_fallback() -> dict[str, str]:
    """docker-py does not look for Podman."""
    if not DOCKER_SOCKET.exists():
        socket = Path(os.environ.get("XDG_RUNTIME_DIR", "/run"), "podman", "podman.sock")
        if socket.exists():
            return {"DOCKER_HOST": f"unix://{socket}"}
    return {}


def _root_cause(error: BaseException) -> str:
    if explanation := getattr(error, "explanation", None):
        return redact(str(explanation))
    inner = error.__cause__ or error.__context__
    return _root_cause(inner) if inner else redact(str(error))
