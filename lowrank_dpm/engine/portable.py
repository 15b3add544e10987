"""The engine that runs on any array API namespace. It is the specification of all others."""

from functools import cached_property

from lowrank_dpm.engine.base import Engine
from lowrank_dpm.engine.cascade.search import CascadeSearch
from lowrank_dpm.engine.exact import ExactSearch
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.runner import Runner
from lowrank_dpm.model import Model


class PortableEngine(Engine[FlatPyramid]):
    @cached_property
    def runner(self) -> Runner:
        return Runner(self.backend.xp)

    def exact_search(self, model: Model) -> ExactSearch:
        return ExactSearch(self.runner, model)

    def cascade_search(self, model: Model, name: str) -> CascadeSearch:
        return CascadeSearch(self.runner, model, name)
