"""The latent SVM's loop: choose the positives' placements, mine negatives, solve, and again.

Several labels go through it in step, so that an image is decoded once for all of them, and its
pyramid is built once. What each one learns does not depend on the others.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from lowrank_dpm.parallel.threads import map_all
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.data.copies import Copies
from lowrank_dpm.training.svm.label_run import LabelRun
from lowrank_dpm.training.svm.latent import latent_examples
from lowrank_dpm.training.svm.mining import Quota, hard_negatives
from lowrank_dpm.training.svm.mixture_search import mixture_searches
from lowrank_dpm.training.svm.schedule import Round, image_work, plan_adaptation, plan_rounds
from lowrank_dpm.training.workers import Workers


def learn(runs: Sequence[LabelRun], workers: Workers, task: str) -> dict[str, InputError]:
    """Run the rounds that the checkpoints have not seen. Returns why any label was given up."""
    return _Loop(runs, workers, task).run()


class _Loop:
    def __init__(self, runs: Sequence[LabelRun], workers: Workers, task: str) -> None:
        self._runs, self._workers, self._task = runs, workers, task
        self._data, self._settings = runs[0].problem.training_set.data, runs[0].problem.settings
        size = len(self._data), self._settings.parts > 0
        if runs[0].adapts:
            self._rounds = plan_adaptation(*size)
        else:
            self._rounds = plan_rounds(*size, runs[0].problem.is_hard)
        self._failures: dict[str, InputError] = {}
        self._active: list[LabelRun] = []
        self._total = sum(self._work(run, self._rounds) for run in runs)
        self._done = sum(self._work(run, self._rounds[: run.state.rounds]) for run in runs)

    def run(self) -> dict[str, InputError]:
        self._advance(0)
        for number, this in enumerate(self._rounds):
            self._active = [run for run in self._runs if run.state.rounds == number]
            if self._active and this.positives:
                self._choose_positives(this)
            for count in this.batches:
                self._mine_and_solve(this, count)
            for run in self._active:
                run.state.rounds += 1
                run.checkpoint.save(run.state)
        return self._failures

    @staticmethod
    def _work(run: LabelRun, rounds: Sequence[Round]) -> int:
        return sum(run.copy_count(each) + image_work(each) * sum(each.batches) for each in rounds)

    def _advance(self, work: int) -> None:
        self._done += work
        self._workers.report(self._task, self._done, self._total)

    def _for_each(self, runs: Sequence[LabelRun], step: Callable[[LabelRun], None]) -> None:
        """A label that turns out to have nothing to learn from does not stop the others."""

        def attempt(run: LabelRun) -> None:
            try:
                step(run)
            except InputError as error:
                self._failures[run.problem.label] = error

        threads = self._workers.threads
        map_all(attempt, runs, threads if len(runs) >= threads else 1)
        self._active = [run for run in self._active if run.problem.label not in self._failures]

    def _choose_positives(self, this: Round) -> None:
        criteria, samples = zip(*(run.ask_for_positives(this) for run in self._active), strict=True)
        by_image: dict[int, dict[int, Copies]] = defaultdict(dict)
        for label, copies in enumerate(samples):
            for _, own in copies.by_image(self._data):
                by_image[int(own.images[0])][label] = own
        first = self._active[0]
        jobs = [
            (first.problem.seen(image, first.state.rounds), by_image[image])
            for image in sorted(by_image)
        ]
        results = self._workers.map(latent_examples, criteria, jobs)
        for (_, asked), found in zip(jobs, results, strict=True):
            for label, batches in found.items():
                self._active[label].receive(batches)
            self._advance(sum(len(copies.objects) for copies in asked.values()))
        self._for_each(self._active, partial(LabelRun.add_positives, this=this))

    def _mine_and_solve(self, this: Round, count: int) -> None:
        solve = partial(LabelRun.solve, this=this, images=count, threads=self._workers.threads)
        left = count
        while left and self._active:
            left -= self._mine(this, count, left)
            self._for_each([run for run in self._active if not left or run.is_full(count)], solve)

    def _mine(self, this: Round, count: int, left: int) -> int:
        """Visit what is left of a batch, until a label must solve. Returns the visits made."""
        runs, first = self._active, self._active[0].state.visits
        models = [run.mining_model(left, self._workers) for run in runs]
        searches = mixture_searches(models, self._settings.mirror, self._workers.backend)
        quotas = [
            Quota(
                search,
                run.negatives_per_image(count),
                not search.model.components[0].root.any(),
                run.problem.background_overlap,
                run.problem.usual_step,
            )
            for run, search in zip(runs, searches, strict=True)
        ]
        visits = map(runs[0].visit, range(first, first + left))
        for by_label in self._workers.map(hard_negatives, quotas, visits):
            for run, batches in zip(runs, by_label, strict=True):
                run.receive(batches)
                run.state.visits += 1
            self._advance(image_work(this) * len(runs))
            if any(run.is_full(count) for run in runs):
                break
        return runs[0].state.visits - first
