"""Latent SVM training of a mixture of deformable part models."""

from lowrank_dpm.training.from_examples import train_from_examples
from lowrank_dpm.training.trainer import train, train_many
