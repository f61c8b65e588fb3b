"""How many trials run at once."""

from functools import partial

import pytest

from tastetest.running.concurrency import Load


@pytest.mark.parametrize(("uses_httpx_pool", "fewest"), [(True, 64), (False, 128)])
def test_fewer_trials_run_at_once_only_while_the_users_loop_has_no_time_to_spare(uses_httpx_pool, fewest):
    times = [0.0, 0.0, 0.0]
    load = Load([partial(times.__getitem__, place) for place in range(3)])

    def after_a_second(of_thread, of_process):
        times[:] = times[0] + 1, times[1] + of_thread, times[2] + of_process
        return load.most_trials(uses_httpx_pool=uses_httpx_pool)

    assert after_a_second(0.1, 8) == 512  # other threads, as of a local model
    assert [after_a_second(0.9, 1) for _ in range(4)] == [256, 128, fewest, fewest]
    assert after_a_second(0.3, 0.4) == after_a_second(0.9, 1) == 512
