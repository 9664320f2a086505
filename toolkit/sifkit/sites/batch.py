"""What a recipe says about its scheduler."""

from sifkit.model import Model


class Batch(Model):
    pass
