"""What follows the search and NMS. Each module here, apart from `base`, defines one stage."""

from importlib import import_module
from pkgutil import iter_modules

from lowrank_dpm.stages.base import Stage

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

STAGES: list[type[Stage]] = sorted(Stage.__subclasses__(), key=lambda stage: stage.order)
