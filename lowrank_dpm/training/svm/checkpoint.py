"""Saving the state between rounds, under a name that only the same data and settings give."""

import hashlib
import logging
import zipfile
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from lowrank_dpm.model import Component, Features
from lowrank_dpm.support.files import atomic_path
from lowrank_dpm.training.mirroring import SCORING_FIELDS
from lowrank_dpm.training.svm.examples import Examples
from lowrank_dpm.training.svm.mixture import Learner

logger = logging.getLogger("lowrank_dpm")


@dataclass
class TrainingState:
    """All that the next round depends on.

    Attributes:
        learners: The mixture.
        groups: The group that each object was sorted into.
        rounds: How many are done.
        visits: How many searches for negatives are done.
    """

    learners: list[Learner]
    groups: np.ndarray
    rounds: int = 0
    visits: int = 0

    def without_colour(self) -> "TrainingState":
        """The start of the variant for grey images."""
        return TrainingState([each.without_colour() for each in self.learners], self.groups)


@dataclass
class CheckpointFolder(PathLike[str]):
    """A folder that is told which `files` a run keeps in it, so that no other need be deleted."""

    path: Path
    files: list[Path] = field(default_factory=list)

    def __fspath__(self) -> str:
        return str(self.path)


class Checkpoint:
    """One label's file in a folder; with no folder, it saves nothing."""

    def __init__(self, folder: str | PathLike[str] | None, identity: object) -> None:
        self.path = None
        if folder is not None:
            Path(folder).mkdir(parents=True, exist_ok=True)
            digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:20]
            self.path = Path(folder, f"training-{digest}.npz").absolute()
            if isinstance(folder, CheckpointFolder):
                folder.files.append(self.path)

    def save(self, state: TrainingState) -> None:
        if self.path is None:
            return
        counts = len(state.learners), state.rounds, state.visits
        arrays = {"counts": np.array(counts), "groups": state.groups}
        for index, learner in enumerate(state.learners):
            values = {name: getattr(learner.component, name) for name in SCORING_FIELDS}
            values |= learner.examples._asdict()
            values |= {"group": learner.group, "share": learner.share}
            arrays |= {f"{index}/{name}": value for name, value in values.items()}
        with atomic_path(self.path) as temporary:
            np.savez(temporary, allow_pickle=False, **arrays)

    def load(self, features: Features) -> TrainingState | None:
        if self.path is None or not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.load(file) as saved:
                count, rounds, visits = saved["counts"].tolist()
                learners = [
                    Learner(
                        Component(**{name: saved[f"{i}/{name}"] for name in SCORING_FIELDS}),
                        Examples(*(saved[f"{i}/{name}"] for name in Examples._fields)),
                        int(saved[f"{i}/group"]),
                        float(saved[f"{i}/share"]),
                        features,
                    )
                    for i in range(count)
                ]
                state = TrainingState(learners, saved["groups"], rounds, visits)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            logger.warning("%s is damaged (%s); training starts again", self.path, error)
            return None
        logger.info("Resuming after round %d, from %s", state.rounds, self.path)
        return state
