"""The benchmarks. Run one from the repository's root, as `python -m bench.control.tracking`."""
