"""A pytest plugin that gives each device buffer an allocation of its own, for compute-sanitizer."""

import cupy

# Freeing one waits for the device, so it still cannot go while a kernel uses it.
cupy.cuda.set_allocator(None)
