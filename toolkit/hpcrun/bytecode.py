"""Keep the one-file launcher's compiled modules on the node, to make its later launches faster.

A cache that is missing, damaged or cannot be written costs only the time to compile again.
"""

import marshal
import os
import sys

from hpcrun import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType


def load(name: str, source: str, parent: str = "/tmp") -> "CodeType | str":
    """What to execute for a module. Only this user can write to the folder that it comes from."""
    try:
        folder = f"{host.private_folder(parent)}/bytecode"
    except OSError:
        return source
    path = f"{folder}/{name}.{sys.implementation.cache_tag}"
    # The file starts with all that its bytecode depends on, so no other release's is ever used.
    header = f"{sys.version}\0{source}\0".encode()
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.read()
        if content.startswith(header):
            code: "CodeType" = marshal.loads(content[len(header) :])
            return code
    except (OSError, EOFError, ValueError, TypeError):
        pass
    code = compile(source, "<string>", "exec")
    if host.is_first_on_node():
        _save(path, header + marshal.dumps(code))
    return code


def _save(path: str, content: bytes) -> None:
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        try:
            with open(partial, "xb") as file:
                file.write(content)
            os.replace(partial, path)
        except OSError:
            os.unlink(partial)
    except OSError:
        pass
