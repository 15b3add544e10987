"""The pieces of `python -m asv_bench.compare`."""
