"""A portable solver's iteration as one compiled loop. Its gradients are its own: no autodiff."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from lowrank_dpm.arrays import Array
from lowrank_dpm.calibration.proximal import Problem, State
from lowrank_dpm_jax.grids import capacity_for, padded
from lowrank_dpm_jax.runtime import Runtime

FEWEST_EXAMPLES = 1024

Step = Callable[[Problem, State], State]
Test = Callable[[Problem, State], Array]


@jax.jit(static_argnums=(0, 1))
def run_loop(step: Step, should_continue: Test, problem: Problem, state: State) -> State:
    return lax.while_loop(partial(should_continue, problem), partial(step, problem), state)


def _with_outputs(state: State, change: Callable[[np.ndarray], np.ndarray]) -> State:
    point, ahead = (p._replace(outputs=change(p.outputs)) for p in (state.point, state.ahead))
    return state._replace(point=point, ahead=ahead)


def iterate(
    step: Step, should_continue: Test, problem: Problem, state: State, runtime: Runtime
) -> State:
    """The final state, on the host.

    Mining gives every round another number of examples. Adding examples of no weight, up to a power
    of two, leaves the problem as it is and lets rounds share a program.
    """
    count = problem.signs.shape[0]

    def lengthen(values: Any) -> np.ndarray:
        return padded(np.asarray(values), capacity_for(count, FEWEST_EXAMPLES))

    with runtime.running():
        examples, signs, weights = map(lengthen, (problem.examples, problem.signs, problem.weights))
        problem = problem._replace(examples=examples, signs=signs, weights=weights)
        end = run_loop(
            step, should_continue, *runtime.put((problem, _with_outputs(state, lengthen)))
        )
        return _with_outputs(jax.device_get(end), lambda outputs: outputs[:count])
