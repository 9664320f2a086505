"""Compare JSON with what an earlier release gave. Today's may have more, but never less."""

import json


def assert_keeps_values(old, new):
    assert _lacking(old, new, lambda value: value) == []


def assert_keeps_keys(old, new):
    """Each key, however deep, is still there and has the same type. Messages may be reworded."""
    assert _lacking(old, new, lambda value: type(value).__name__, in_order=False) == []


def _lacking(old, new, describe, in_order=True):
    def leaves(value, path=""):
        yield path, "is there"
        if isinstance(value, dict):
            for key, item in value.items():
                yield from leaves(item, f"{path}.{key}")
        elif isinstance(value, list):
            for number, item in enumerate(value):
                yield from leaves(item, f"{path}[{number if in_order else ''}]")
        elif value is not None:
            yield path, describe(value)

    before, after = (set(leaves(json.loads(text))) for text in (old, new))
    assert len(before) > 1
    return sorted(before - after, key=str)
