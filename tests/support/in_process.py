"""`commands.sifkit` without a new interpreter, whose imports cost more than most commands do."""

import io
import os
import signal
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

import pytest

from sifkit.cli.main import main


def sifkit(*arguments, status=0, env=None, cwd=os.curdir):
    argv = ["sifkit", *map(str, arguments)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", argv)
        for name, value in (env or {}).items():
            patch.setenv(name, str(value))
        handler = signal.getsignal(signal.SIGTERM)
        try:
            with chdir(cwd), redirect_stdout(out), redirect_stderr(err):
                main()
        except SystemExit as stop:
            code = stop.code
        finally:
            signal.signal(signal.SIGTERM, handler)
    result = CompletedProcess(argv, code, *(s.buffer.getvalue().decode() for s in (out, err)))
    assert code == status, result.stdout + result.stderr
    return result
