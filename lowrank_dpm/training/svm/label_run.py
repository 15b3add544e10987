"""One label's side of the latent SVM's loop. `rounds` takes several through the images together."""

import logging
import math
from collections import defaultdict

import numpy as np

from lowrank_dpm.model import Model
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted
from lowrank_dpm.training.cascade.quick import sped_up
from lowrank_dpm.training.data.copies import Copies, all_copies
from lowrank_dpm.training.data.layout import MANY_IMAGES
from lowrank_dpm.training.svm.checkpoint import Checkpoint, TrainingState
from lowrank_dpm.training.svm.components import blank_component, with_parts
from lowrank_dpm.training.svm.examples import Examples, example_bytes, no_examples
from lowrank_dpm.training.svm.initial import first_positives
from lowrank_dpm.training.svm.latent import MatchCriteria
from lowrank_dpm.training.svm.mining import PHASES, THRESHOLD, Quota, Visit, hard_negatives
from lowrank_dpm.training.svm.mixture import Learner, drop_easy_negatives, optimise
from lowrank_dpm.training.svm.mixture_search import ByComponent
from lowrank_dpm.training.svm.problem import TrainingProblem
from lowrank_dpm.training.svm.schedule import ALL, Round
from lowrank_dpm.training.workers import Workers

_OBJECT_COST = 2
"""What an object's copies weigh together: voc-release5 trains on it and on its mirror image."""
_MOST_FIRST_POSITIVES = 5000
_SAMPLE_COPIES, _COPIES_PER_IMAGE = (200, 400), 16
"""A round takes up to so many copies for each image, within those limits; or one an object."""
_NEGATIVES_PER_IMAGE = 40
_NEGATIVES_PER_BATCH = 1200
"""A batch of few images takes more from each, to reach this many, or as many as the objects."""
_MOST_FRESH = 6000
"""So many new negatives show that the weights are out of date, and are solved for at once."""
_TURNS = (0, 1, 0, 2, 0, 3)
"""Few images soon run out of negatives. Turned on their sides or heads, they have new ones."""
_ANGLE = 30
"""Half of their visits are rotated by up to so many degrees. A camera's noise lies along the rows
and columns, and would otherwise tell all the negatives from the rotated positives."""
_MOST_ROTATED = 4_000_000
"""Pixels. A larger image would take longer to rotate than to mine."""
_FADED = 0.1
"""A component that wins less than this much of an equal share of the objects is dropped."""

logger = logging.getLogger("lowrank_dpm")


class LabelRun:
    """A label's mixture, and the examples that wait to be added to it.

    With a `start`, it adapts those weights instead of learning from nothing.
    """

    def __init__(
        self,
        problem: TrainingProblem,
        checkpoint: Checkpoint,
        workers: Workers,
        start: TrainingState | None = None,
    ) -> None:
        self.adapts = start is not None
        self.problem, self.checkpoint, self._data = problem, checkpoint, problem.training_set.data
        self._order = problem.random(0).permutation(len(self._data))
        # Half of the cache at most is for positives, and a quarter for negatives not yet solved.
        largest = blank_component(max(problem.windows, key=lambda window: window[0] * window[1]))
        largest = with_parts(largest, problem.settings.parts) if problem.settings.parts else largest
        self._capacity = int(problem.settings.cache_mb * 2**20) // example_bytes(largest)
        self._most_fresh = min(_MOST_FRESH, self._capacity // 4)
        self._waiting: dict[int, list[Examples]] = defaultdict(list)
        self._fresh = 0
        self._mining_model: Model | None = None

        self.state = checkpoint.load(problem.features) or start or self._start(workers)
        self._copy_total = len(self._copies().objects)

    def _start(self, workers: Workers) -> TrainingState:
        """Blank roots, with the stretched objects as their positives."""
        problem = self.problem
        most = min(_MOST_FIRST_POSITIVES, self._capacity // 2)
        positives, groups = first_positives(problem, most, workers)
        cost = _OBJECT_COST * problem.object_count / sum(len(each.costs) for each in positives)
        learners, share = [], 1 / len(positives)
        for group, (window, examples) in enumerate(zip(problem.windows, positives, strict=True)):
            blank = blank_component(window)
            learners.append(Learner(blank, no_examples(blank), group, share, problem.features))
            learners[-1].add_positives([examples], cost)
        return TrainingState(learners, groups)

    def receive(self, batches: ByComponent) -> None:
        for index, examples in batches:
            self._waiting[index].append(examples)
            self._fresh += len(examples.costs)

    # Positives.

    def _copies(self) -> Copies:
        """Each round jitters the objects anew."""
        problem, rng = self.problem, self.problem.random(1, self.state.rounds)
        return all_copies(problem.objects, self.state.groups, problem.settings, problem.swing, rng)

    def copy_count(self, this: Round) -> int:
        objects, is_large = self.problem.object_count, len(self._data) >= MANY_IMAGES
        sample = int(np.clip(_COPIES_PER_IMAGE * len(self._data), *_SAMPLE_COPIES))
        most = ALL if is_large and this.positives == ALL else max(sample, objects)
        return min(this.positives, most, self._copy_total, self._capacity // 2)

    def ask_for_positives(self, this: Round) -> tuple[MatchCriteria, Copies]:
        """Forget the last round's positives unless this one adds to them, and say which to find."""
        state, problem = self.state, self.problem
        kept = sum(learner.positives for learner in state.learners)
        forgets = not this.adds or kept + self.copy_count(this) > self._capacity // 2
        for learner in state.learners:
            if forgets:
                learner.examples = learner.examples.where(~learner.examples.positive)
            if this.has_parts and not len(learner.component.parts):
                learner.component = with_parts(learner.component, problem.settings.parts)
                learner.examples = no_examples(learner.component)
        groups = np.array([learner.group for learner in state.learners])
        search = problem.crop_search(state.learners)
        criteria = MatchCriteria(search, groups if self._keeps_groups(this) else None)
        rng = problem.random(2, state.rounds)
        return criteria, self._copies().sample(self.copy_count(this), rng)

    def add_positives(self, this: Round) -> None:
        state, found = self.state, self._waiting
        if not found:
            raise InputError("no window overlaps any object well enough: the boxes are too thin")
        least = 0 if self._keeps_groups(this) else _FADED * self._fresh / len(state.learners)
        kept = sorted(index for index in found if len(found[index]) > least)
        if dropped := len(state.learners) - len(kept):
            logger.debug("Dropped %s that few objects fit", counted(dropped, "component"))
        state.learners = [state.learners[index] for index in kept]
        shares = sum(learner.share for learner in state.learners)
        earlier = sum(learner.positives for learner in state.learners)
        cost = _OBJECT_COST * self.problem.object_count / (earlier + self.copy_count(this))
        for index, learner in zip(kept, state.learners, strict=True):
            learner.add_positives(found.pop(index), cost)
            learner.share /= shares
        # If its positives outweighed all the negatives that it has room for, a component would do
        # best to accept everything. If they weighed as much, its bias would be left to chance.
        most = max(learner.positives for learner in state.learners)
        if (affordable := self._room_for_negatives() / (2 * most)) < cost:
            for learner in state.learners:
                learner.add_positives([], affordable)
        self._waiting, self._fresh = defaultdict(list), 0

    def _keeps_groups(self, this: Round) -> bool:
        return this.own_group or self.problem.grouping.by == "pose"

    # Negatives.

    def visit(self, number: int) -> Visit:
        """Each lap over the images gives them the next phase, and after all those a new turn."""
        lap, place = divmod(number, len(self._order))
        image, seed = int(self._order[place]), (self.problem.settings.seed, number)
        turns = _TURNS[(lap // PHASES + place) % len(_TURNS)] if lap >= PHASES else 0
        sample, angle = self.problem.seen(image, lap), 0
        is_small = len(self._order) < MANY_IMAGES and math.prod(sample.image_size) <= _MOST_ROTATED
        if is_small and (lap + place) % 2:
            angle = int(self.problem.random(6, number).integers(-_ANGLE, _ANGLE))
        return Visit(sample, image, (lap + place) % PHASES, turns, seed, angle)

    def mining_model(self, visits: int, workers: Workers) -> Model:
        """The model of the last solution, made fast if so many visits are to come."""
        if self._mining_model is None:
            model = self.problem.model(self.state.learners)
            self._mining_model = sped_up(model, self._data, visits, THRESHOLD, workers)
        return self._mining_model

    def negatives_per_image(self, images: int) -> int:
        wanted = max(_NEGATIVES_PER_BATCH, self.problem.object_count)
        return min(max(_NEGATIVES_PER_IMAGE, wanted // images), self._most_fresh // 2)

    def is_full(self, images: int) -> bool:
        """Whether one more image of a batch of so many could bring too many negatives."""
        return self._fresh + self.negatives_per_image(images) > self._most_fresh

    def solve(self, this: Round, images: int, threads: int) -> None:
        learners = self.state.learners
        for index in list(self._waiting):
            learners[index].add_negatives(self._waiting.pop(index))
        self._fresh, self._mining_model = 0, None
        self._ensure_negatives(self.negatives_per_image(images))
        c = self.problem.c
        scores = optimise(learners, c, this.stiffness, this.tolerance, threads, this.balancings)
        for learner, own_scores in zip(learners, scores, strict=True):
            drop_easy_negatives(learner, own_scores, self._room_for_negatives())

    def _room_for_negatives(self) -> int:
        """How many each component may keep."""
        learners = self.state.learners
        free = self._capacity - sum(learner.positives for learner in learners) - self._most_fresh
        return max(free // len(learners), 1)

    def _ensure_negatives(self, most: int) -> None:
        """A component with no hard negative takes random ones, or it would accept anything."""
        for learner in self.state.learners:
            for visit in map(self.visit, range(len(self._data) * PHASES)):
                if learner.has_both_classes:
                    break
                quota = Quota(self.problem.crop_search([learner]), most, at_random=True)
                [batches] = hard_negatives([quota], visit)
                learner.add_negatives(examples for _, examples in batches)
            if not learner.has_both_classes:
                raise InputError(
                    "the images have no background to learn from, as every window overlaps a "
                    "box: add images without the object"
                )
