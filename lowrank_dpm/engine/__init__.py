"""Engines: models made ready to run on a backend."""

from lowrank_dpm.engine.base import Engine, Found, ModelSearch, Pending, PreparedImage
from lowrank_dpm.engine.boxes import VOTING_OVERLAP, VOTING_SHARPNESS, BoxMaker
from lowrank_dpm.engine.candidates import Candidates, Trace
from lowrank_dpm.engine.detections import Detections, Survivors
from lowrank_dpm.engine.options import COARSE_TO_FINE, SearchOptions
from lowrank_dpm.engine.portable import PortableEngine
from lowrank_dpm.engine.pyramid import FlatPyramid
from lowrank_dpm.engine.refinement import bounding, coarse_steps, in_regions, refined_steps
from lowrank_dpm.engine.runner import Runner

__all__ = [
    "COARSE_TO_FINE",
    "VOTING_OVERLAP",
    "VOTING_SHARPNESS",
    "BoxMaker",
    "Candidates",
    "Detections",
    "Engine",
    "FlatPyramid",
    "Found",
    "ModelSearch",
    "Pending",
    "PortableEngine",
    "PreparedImage",
    "Runner",
    "SearchOptions",
    "Survivors",
    "Trace",
    "bounding",
    "coarse_steps",
    "in_regions",
    "refined_steps",
]
