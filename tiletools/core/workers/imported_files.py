"""The user's modules that this process's runs have imported, for `--watch`."""

imported_files: set[str] = set()
