"""Running the command, in this process or in one of its own."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from lowrank_dpm.cli.app import run


class Ended(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def assert_refused(self, *words):
        assert self.status != 0 and self.out == ""
        usage = r"Usage: .*\nTry .*\n\n" if self.status == 2 else ""
        assert re.fullmatch(rf"{usage}Error: .*\n", self.err), self.err
        for word in words:
            assert word in self.err


def run_here(capsys, line, *more):
    """`line` is split at spaces; each of `more` is one argument."""
    status = run([*line.split(), *map(str, more)])
    out, err = capsys.readouterr()
    return Ended(status, out, without_notices(err))


def without_notices(err):
    """Whether kernels compile, and how long a run takes, depend on the machine."""
    return re.sub(r"(?m)^(Compiling .*|.*: \d+/\d+(, \S+ left)?)\n", "", err)


def start(line, **settings):
    """With buffered output, as users have it."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
    arguments = [sys.executable, "-m", "lowrank_dpm", *line.split()]
    return subprocess.Popen(arguments, env=environment, text=True, **settings)


def start_heeding(number, line, **settings):
    """A shell makes its background jobs ignore Ctrl-C, and their children would inherit that."""
    return start(line, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL), **settings)


def files_under(folder):
    return sorted(
        path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()
    )


def contents(folder):
    return {name: Path(folder, name).read_bytes() for name in files_under(folder)}
