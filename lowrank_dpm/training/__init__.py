"""Latent SVM training of a mixture of deformable part models."""

from lowrank_dpm.training.trainer import train, train_many
