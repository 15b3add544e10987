"""Immutable models, and their files."""

from lowrank_dpm.channels import CHANNELS, PADDING_CELL, TRUNCATION, Features, on_padding
from lowrank_dpm.model.cascade import (
    CASCADES,
    PLANES,
    Cascade,
    CascadeStage,
    CoarseToFine,
    ComponentCascade,
    Rule,
)
from lowrank_dpm.model.model_set import ModelSet
from lowrank_dpm.model.structure import MAX_PART_SIDE, Component, GreyWeights, Model
from lowrank_dpm.stages.context import Context
