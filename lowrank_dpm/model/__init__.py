"""Immutable models, and their files."""

from lowrank_dpm.model.cascade import (
    CASCADES,
    PLANES,
    Cascade,
    CoarseToFine,
    ComponentCascade,
    Rule,
    Stage,
)
from lowrank_dpm.model.channels import CHANNELS, PADDING_CELL, TRUNCATION, mirrored, on_padding
from lowrank_dpm.model.context import Context
from lowrank_dpm.model.model_set import ModelSet
from lowrank_dpm.model.structure import MAX_PART_SIDE, Component, GreyWeights, Model

__all__ = [
    "CASCADES",
    "CHANNELS",
    "MAX_PART_SIDE",
    "PADDING_CELL",
    "PLANES",
    "TRUNCATION",
    "Cascade",
    "CoarseToFine",
    "Component",
    "ComponentCascade",
    "Context",
    "GreyWeights",
    "Model",
    "ModelSet",
    "Rule",
    "Stage",
    "mirrored",
    "on_padding",
]
