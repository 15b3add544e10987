from lowrank_dpm.cli import progress


def test_a_log_gets_few_lines_with_the_time_left_of_each_task(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    calls = [
        (0, "Training", 40, 100),  # Resumed: the first 40 took no time here.
        (1, "Mining", 0, 8),
        (9, "Mining", 8, 8),
        (10, "Training", 50, 100),  # The first step also waits for compilers, so it is not timed.
        (10, "Mining", 0, 8),
        (16, "Mining", 2, 8),
        (17, "Mining", 3, 8),
        (20, "Training", 60, 100),
        (32, "Mining", 6, 8),
    ]
    with progress.showing_progress() as show:
        for clock[0], *call in calls:
            show(*call)
    assert capsys.readouterr().err.splitlines() == [
        "Training: 50/100; Mining: 2/8",
        "Training: 60/100, 0:00:40 left; Mining: 6/8, 0:00:08 left",
    ]
