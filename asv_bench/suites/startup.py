"""From a new process to the first result."""

from .workloads import BACKENDS, sample_path, usable_backend


def _detecting(backend: str) -> str:
    return (
        f"import lowrank_dpm; lowrank_dpm.Detector('face', {backend!r}).detect({sample_path()!r})"
    )


class LaterRuns:
    params = (BACKENDS,)
    param_names = ("backend",)
    repeat, rounds = 5, 1

    def setup(self, backend: str) -> None:
        usable_backend(backend)
        exec(_detecting(backend))

    def timeraw_detect(self, backend: str) -> str:
        return _detecting(backend)


class FirstRun:
    """With an empty cache, so that the CPU kernels are compiled."""

    repeat, rounds = 1, 1

    def timeraw_detect(self) -> tuple[str, str]:
        empty_cache = (
            "import os, tempfile; cache = tempfile.TemporaryDirectory(); "
            "os.environ['NUMBA_CACHE_DIR'] = cache.name"
        )
        return _detecting("numpy"), empty_cache


def timeraw_import_the_command() -> str:
    return "import lowrank_dpm.cli"
