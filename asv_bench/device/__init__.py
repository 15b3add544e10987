"""The parts of `python -m asv_bench.gpu`."""
