import threading

import pytest

from sifkit.store.transfer import ATTEMPTS, Transient, in_parallel, retrying


def test_a_failure_calls_off_the_retries_of_the_other_workers():
    started, attempts = threading.Event(), []

    def unreachable():
        attempts.append(None)
        started.set()
        raise Transient("down")

    def work(item):
        if item == "fails":
            started.wait()
            raise KeyError(item)
        retrying(unreachable)

    with pytest.raises(KeyError), in_parallel(work, ["fails", "retries"], jobs=2) as results:
        list(results)
    assert len(attempts) < ATTEMPTS
