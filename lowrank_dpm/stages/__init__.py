"""What follows the search and NMS. A stage that any module here defines is found and used."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from lowrank_dpm.stages.base import Stage
from lowrank_dpm.stages.crops import CropStage

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

_DEFINED: set[Any] = {*Stage.__subclasses__(), *CropStage.__subclasses__()} - {CropStage}
STAGES: list[type[Stage]] = sorted(_DEFINED, key=lambda stage: stage.order)
