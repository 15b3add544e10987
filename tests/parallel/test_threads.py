import threading
import weakref

from lowrank_dpm.parallel.threads import _pool, map_all


def test_a_helper_that_never_started_does_not_keep_the_function():
    class Double:
        def __call__(self, item):
            return 2 * item

    may_end, function = threading.Event(), Double()
    busy, alive = [_pool(2).submit(may_end.wait) for _ in range(2)], weakref.ref(function)
    try:
        assert map_all(function, [1, 2], 2) == [2, 4]
        del function
        assert alive() is None
    finally:
        may_end.set()
    assert all(each.result() for each in busy)
