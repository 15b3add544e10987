"""The arguments and options that several commands have."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from lowrank_dpm.cli.messages import say
from lowrank_dpm.cli.progress import showing_progress
from lowrank_dpm.support.errors import UnavailableError
from lowrank_dpm.support.extras import import_extra

_CONNECT_SECONDS = 10


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


_MODEL = "A bundled name (see the info command), or a .npz, voc-release .mat or OpenCV .xml file."

ModelName = Annotated[str, argument("MODEL", _MODEL)]
MODELS = option("MODEL", f"{_MODEL} Repeat for several.", "--model", "-m")
Models = Annotated[list[str], MODELS]
ModelOutput = Annotated[Path, option("FILE.npz", "The model file to write.", "--output", "-o")]
Data = Annotated[
    Path, argument("DATA", "A folder or file of annotations: VOC, COCO, YOLO and others.")
]
Split = Annotated[str | None, option("NAME", "The data's split, or several: train,val or 1-8.")]
DataLabel = Annotated[str | None, option("NAME", "The data's name for what the model finds.")]
ModelLabel = Annotated[str | None, option("NAME", "Only this label of a file that has several.")]
Backend = Annotated[str, option("NAME", "numpy (the default), cupy or jax.")]
Search = Annotated[
    str,
    option("NAME", "auto (default), exact, coarse_to_fine, cascade, neighborhood or flex3d."),
]
Confidence = Annotated[
    float | None,
    option("0..1", "In place of --threshold: only detections that are more likely to be right."),
]
MinSize = Annotated[
    float | None,
    option("PIXELS", "The height of the smallest object. A small one enlarges the image."),
]
MaxSize = Annotated[float | None, option("PIXELS", "The height of the largest object.")]
Overlap = Annotated[
    float | None, option("SHARE", "How much of a box a better one must cover for NMS to drop it.")
]
Components = Annotated[str | None, option("0,1,...", "Try only these components of the model.")]
Threads = Annotated[int | None, option("COUNT", "CPU threads. Default: every usable core.")]
Seed = Annotated[int, option("NUMBER", "The same seed gives the same model. Default: 0.")]
Force = Annotated[
    bool,
    typer.Option("--force", help="Also replace files that this program did not write."),
]
Scheduler = Annotated[
    str | None, option("ADDRESS", "Share the images among the workers of this Dask scheduler.")
]


def parse_components(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(index) for index in text.split(",")]
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a list of numbers such as 0,1.", param_hint="'--components'"
        ) from None


@contextmanager
def running(scheduler: str | None) -> Iterator[dict[str, Any]]:
    """The `executor` and the `progress` for one of the library's long functions."""
    with executor_at(scheduler) as executor, showing_progress() as progress:
        yield {"executor": executor, "progress": progress}


@contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """An executor on the Dask cluster at this address; None for no address."""
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask", "--scheduler")
    from lowrank_dpm.parallel.dask import release_shared_values

    # Dask logs tracebacks for the failures that it also raises.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"found no Dask scheduler at {address} ({error})") from error
    with client:
        if not client.nthreads():
            say(f"The scheduler at {address} has no workers; waiting for one.")
        try:
            yield client.get_executor()
        except distributed.KilledWorker as error:
            raise UnavailableError(
                f"several workers of {address} died on one task; give them more memory"
            ) from error
        except Exception as error:
            cut_off = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if client.status == "running" and not cut_off:
                raise
            raise ConnectionError(f"lost the Dask scheduler at {address}") from error
        finally:
            release_shared_values(client)
