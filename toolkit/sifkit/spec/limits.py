"""What a spec may ask of its reader, each far above real use. docs/specs.md lists them."""

FILE_BYTES = 16 << 20
RECORD_BYTES = 256 << 20  # conda lists every file of an installed package in one record.
ENTRIES = 20_000  # Packages and options, over all included files.
ENTRY_LENGTH = 4096
NESTING = 32
YAML_ALIASES = 1000
YAML_VALUES = 1_000_000  # With every alias expanded.
INCLUDE_DEPTH = 16

TOO_DEEP = f"is nested more than {NESTING} levels deep, which is the limit"
