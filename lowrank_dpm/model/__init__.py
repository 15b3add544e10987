"""Immutable models, and their files."""

from lowrank_dpm.model.cascade import CASCADES, Cascade, ComponentCascade, Rule
from lowrank_dpm.model.structure import Component, Model

__all__ = ["CASCADES", "Cascade", "Component", "ComponentCascade", "Model", "Rule"]
