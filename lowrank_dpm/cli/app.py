"""The table of commands, and the one place where a mistake becomes a line and a status."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from lowrank_dpm import __version__
from lowrank_dpm.cli.detect import detect
from lowrank_dpm.cli.epilogs import EPILOGS
from lowrank_dpm.cli.evaluate import evaluate
from lowrank_dpm.cli.learning import calibrate, train
from lowrank_dpm.cli.messages import complain, showing_notices
from lowrank_dpm.cli.models import convert, info, show
from lowrank_dpm.cli.samples import samples
from lowrank_dpm.cli.signals import is_stopping
from lowrank_dpm.support.errors import InputError, MissingExtraError, UnavailableError

_MISTAKES = (InputError, MemoryError, MissingExtraError, OSError, UnavailableError)


def _refuse_addresses(role: str, given: Any) -> None:
    """Labels and schedulers may be addresses, but have no user and no query."""
    sign = "://.*[@?&]" if role in ("--label", "--only", "--scheduler") else "://"
    for value in given if isinstance(given, list | tuple) else [given]:
        if re.search(sign, str(value)):
            from lowrank_dpm.video.addresses import refuse_address

            refuse_address(role, value)


class _Group(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        _refuse_addresses("the command", args[0])
        return super().resolve_command(ctx, args)


class _Command(TyperCommand):
    """Refuses a repeated option, of which Typer would keep the last value without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, surplus, given = self.make_parser(ctx).parse_args(list(args))
        _refuse_addresses("an argument", surplus)
        for each in given:
            if each.name != "inputs":
                role = each.opts[0] if each.param_type_name == "option" else "an argument"
                _refuse_addresses(role, values.get(each.name))
        left_over = super().parse_args(ctx, args)
        for option in given:
            if not option.multiple and given.count(option) > 1:
                names = " or ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} is given more than once; give it once.")
        return left_over


# Rich's help pages would take as long to load as all the rest.
app = typer.Typer(
    cls=_Group,
    epilog=EPILOGS["lowrank-dpm"],
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (detect, train, calibrate, evaluate, convert, show, info, samples):
    app.command(cls=_Command, epilog=EPILOGS.get(command.__name__))(command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A fast deformable part model object detector. Try: lowrank-dpm detect --model face"""
    if version or context.invoked_subcommand is None:
        print(f"lowrank-dpm {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default that of the process, and return its exit status."""
    status = 0
    try:
        try:
            with showing_notices():
                typer.main.get_command(app)(arguments, "lowrank-dpm")
        except SystemExit as ending:
            status = int(ending.code or 0)
        sys.stdout.flush()
    except BrokenPipeError:
        return 1
    except _MISTAKES as error:
        if os.environ.get("LOWRANK_DPM_TRACEBACK"):
            raise
        if not is_stopping():
            complain(error)
        return 1
    except Exception as error:
        error.add_note("This is a fault in lowrank-dpm. Please report it with this traceback.")
        raise
    return status
