"""A user's folder with a sifkit.yaml, whose own packages come from a loopback server."""

import tomllib

import yaml

from tests.support.commands import sifkit
from tests.support.wheels import make_conda_package


class Project:
    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.spec, self.image = folder / "sifkit.yaml", folder / "env.sif"
        folder.mkdir()

    def write(self, **keys):
        if (self.index.folder / "channel").exists():
            keys["channels"] = [f"{self.index.root}/channel"]
        usual = {"name": "env", "index_url": self.index.url, "minimal_base": True}  # It is quicker.
        self.spec.write_text(yaml.safe_dump(usual | keys))

    def add_conda(self, name, version, files, **options):
        return make_conda_package(self.index.folder / "channel", name, version, files, **options)

    def lock_path(self, site="local"):
        return self.folder / f"sifkit.{site}.lock"

    def locked(self, site="local"):
        return tomllib.loads(self.lock_path(site).read_text())

    def versions(self, kind="pypi", site="local"):
        return {pin["name"]: pin["version"] for pin in self.locked(site).get(kind, ())}

    def lock(self, *arguments, **options):
        return sifkit("lock", self.spec, *arguments, **options)

    def build(self, *arguments, **options):
        return sifkit("build", self.spec, "-o", self.image, *arguments, **options)

    def run(self, runtime, *command, **options):
        env = {"HPCRUN_RUNTIME": runtime}
        return sifkit("run", self.image, *command, env=env, **options).stdout
