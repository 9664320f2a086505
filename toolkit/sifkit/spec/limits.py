"""What a spec may ask of its reader, each far above real use.

docs/specs.md lists these, and the limits that `sifkit.formats` sets on any text file.
"""

from sifkit.formats.text import SourceLocation

RECORD_BYTES = 256 << 20  # conda lists every file of an installed package in one record.
ENTRIES = 20_000  # Packages and options, over all included files.
ENTRY_LENGTH = 4096
INCLUDE_DEPTH = 16


def check_length(entry: str, at: SourceLocation) -> None:
    if len(entry) > ENTRY_LENGTH:
        raise at.fault(f"an entry is longer than {ENTRY_LENGTH} characters, the limit")
