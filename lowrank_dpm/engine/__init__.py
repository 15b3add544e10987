"""Engines: the features of an image, and the searches of them."""

from lowrank_dpm.engine.base import Engine, Found, ModelSearch, search_models
from lowrank_dpm.engine.candidates import Candidates, SearchResult, Survivors, Trace
from lowrank_dpm.engine.options import FAST_SEARCHES, Search, SearchOptions
from lowrank_dpm.engine.portable import PortableEngine
from lowrank_dpm.engine.prepared import PreparedImage
from lowrank_dpm.engine.pyramid import FlatPyramid, Pyramid
from lowrank_dpm.engine.runner import Listed, Runner
