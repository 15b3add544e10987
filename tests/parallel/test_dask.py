"""A real cluster of two worker processes on loopback, which replaces a worker that is killed."""

import asyncio
import itertools
import logging
import os
import signal
import socket
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest
from distributed import Client, LocalCluster
from PIL import Image

from lowrank_dpm.cli import options
from lowrank_dpm.parallel import dask as cluster_dask
from lowrank_dpm.parallel.executors import map_shared
from tests.command import contents, run_here
from tests.street import QUICK_TRAINING, write_voc
from tests.synthetic import random_image, random_model
from tests.workers import Counted, dying_once, scaled, with_process

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs a Unix"),
]

TIMEOUTS = {
    # Dask would go on calling a killed worker for 30 seconds, and give up on its successor in 15.
    "distributed.comm.timeouts.connect": "5s",
    "distributed.deploy.lost-worker-timeout": "1h",
}


def loopback_cluster(**settings):
    return LocalCluster(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        threads_per_worker=1,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        **settings,
    )


@pytest.fixture(scope="module")
def client():
    with (
        loopback_cluster(n_workers=2) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set(TIMEOUTS),
    ):
        yield client


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, client):
    """Runs in a folder that is not the workers', with `thing.npz` and twelve `images`."""
    monkeypatch.chdir(tmp_path)
    random_model(operating_point=-0.9).save("thing.npz")
    Path("images").mkdir()
    for seed in range(12):
        Image.fromarray(random_image(70, 90, seed)).save(f"images/{seed}.png")
    return lambda line: run_here(capsys, line)


def shared_values(client):
    plugins = client.cluster.scheduler.worker_plugins
    return [name for name in plugins if name.startswith("lowrank-dpm")]


@pytest.fixture
def midway(monkeypatch):
    """Runs an action once, when the first map has four items in flight."""

    def arrange(action):
        count, in_order = itertools.count(), cluster_dask.in_order

        def watched(items):
            for item in items:
                if next(count) == 4:
                    action()
                yield item

        monkeypatch.setattr(
            cluster_dask,
            "in_order",
            lambda submit, items, *rest: in_order(submit, watched(items), *rest),
        )

    return arrange


@pytest.fixture
def assert_survives_a_kill(client, command, midway):
    """Compares a command's output and files on the cluster, where a worker dies, with its own."""

    def check(line):
        client.wait_for_workers(2, timeout=120)
        workers, killed = client.run(os.getpid), []

        def kill():
            tasks = client.processing()
            killed.append(workers[max(workers, key=lambda address: len(tasks[address]))])
            os.kill(killed[0], signal.SIGKILL)

        serial, files = command(f"{line} --threads 1"), contents(".")
        Path("new.npz").unlink(missing_ok=True)
        midway(kill)
        shared = command(f"{line} --scheduler {client.scheduler.address}")
        assert killed and (serial.status, shared.status) == (0, 0), shared.err
        assert shared_values(client) == []
        return serial, shared, files

    return check


def test_a_killed_worker_loses_and_doubles_nothing(client, tmp_path):
    shared, first = Counted(3, tmp_path / "log"), set(client.run(os.getpid).values())
    results = map_shared(dying_once, shared, range(30), executor=client)
    assert list(results) == list(range(0, 90, 3))
    client.wait_for_workers(2, timeout=120)
    assert len(first - set(client.run(os.getpid).values())) == 1
    assert len(shared.rebuilt_in()) == len(set(shared.rebuilt_in()))
    assert shared_values(client) == []


def test_a_replacement_worker_gets_the_value_once_and_work_in_flight_is_bounded(client, tmp_path):
    client.wait_for_workers(2, timeout=120)
    shared, source = Counted(2, tmp_path / "log"), itertools.count()
    first = set(client.run(os.getpid).values())
    results = map_shared(with_process, shared, source, executor=client.get_executor())
    seen = list(itertools.islice(results, 20))
    client.restart_workers(list(client.nthreads())[:1])
    while seen[-1][1] in first and len(seen) < 2000:
        seen.append(next(results))
    results.close()
    assert seen[-1][1] not in first
    assert [value for value, _ in seen] == list(range(0, 2 * len(seen), 2))
    assert next(source) <= len(seen) + 5
    assert len(shared.rebuilt_in()) == len(set(shared.rebuilt_in())) <= 3
    assert shared_values(client) == []


def test_a_worker_may_die_as_the_value_is_being_sent(client, tmp_path):
    client.wait_for_workers(2, timeout=120)
    victim = min(client.run(os.getpid).values())
    os.kill(victim, signal.SIGSTOP)
    threading.Timer(1, os.kill, (victim, signal.SIGKILL)).start()
    results = map_shared(scaled, Counted(2, tmp_path / "log"), range(5), executor=client)
    assert list(results) == [0, 2, 4, 6, 8]


def test_a_map_that_ends_during_a_fetch_leaves_the_client_working(tmp_path, monkeypatch):
    with loopback_cluster(n_workers=1) as cluster, Client(cluster, set_as_default=False) as own:
        fetching, gather = threading.Event(), own._gather_remote

        async def slowly(*arguments):
            fetching.set()
            await asyncio.sleep(0.2)
            return await gather(*arguments)

        def interrupted():
            yield 1
            assert fetching.wait(120)
            raise KeyboardInterrupt

        monkeypatch.setattr(own, "_gather_remote", slowly)
        with pytest.raises(KeyboardInterrupt):
            list(map_shared(scaled, Counted(2, tmp_path / "log"), interrupted(), executor=own))
        assert list(map_shared(scaled, Counted(2, tmp_path / "log"), [3], executor=own)) == [6]


def test_items_are_not_read_as_task_graphs_and_errors_arrive(client, tmp_path):
    items = [(len, "ab"), [1], [1], None]
    results = map_shared(scaled, Counted(1, tmp_path / "log"), items, executor=client)
    assert list(itertools.islice(results, 3)) == items[:3]
    with pytest.raises(TypeError):
        next(results)


def test_detect_survives_a_kill(assert_survives_a_kill):
    serial, shared, _ = assert_survives_a_kill("detect -m thing.npz images")
    assert shared.records == serial.records
    assert len(shared.records) == 12 and shared.records[0]["detections"]


def test_evaluate_survives_a_kill(assert_survives_a_kill, command):
    command("detect -m thing.npz images --format yolo -o labels --overlap 0.2")
    serial, shared, _ = assert_survives_a_kill("evaluate -m thing.npz . --format json")
    assert shared.records == serial.records
    assert 0.1 < shared.records[0]["mean_ap"] < 1


@pytest.mark.parametrize("line", ["calibrate thing.npz images", f"train VOC2007 {QUICK_TRAINING}"])
def test_mining_survives_a_kill_and_gives_the_same_model(assert_survives_a_kill, line):
    write_voc(Path("VOC2007"))
    _, _, files = assert_survives_a_kill(f"{line} -o new.npz")
    assert Path("new.npz").read_bytes() == files["new.npz"]


def test_a_run_that_ends_early_leaves_nothing_on_the_cluster(client, command, monkeypatch):
    def clock():
        """Ctrl-C comes as progress is shown, while the map is under way but not running."""
        if shared_values(client):
            raise KeyboardInterrupt
        return 0

    monkeypatch.setattr("lowrank_dpm.cli.progress.monotonic", clock)
    ended = command(f"detect -m thing.npz images --scheduler {client.scheduler.address}")
    assert (ended.status, len(ended.records)) == (130, 1)
    assert shared_values(client) == []


def test_no_scheduler_is_one_line(command, monkeypatch):
    monkeypatch.setattr(options, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        ended = command(f"detect -m thing.npz images --scheduler {address}")
    ended.assert_refused(f"no Dask scheduler at {address}")


def test_losing_the_scheduler_is_one_line(command, midway, monkeypatch):
    monkeypatch.setattr(options, "_CONNECT_SECONDS", 3)
    with loopback_cluster(n_workers=1, processes=False, protocol="tcp") as cluster:
        midway(cluster.close)
        address = cluster.scheduler_address
        ended = command(f"detect -m thing.npz images -o results.csv --scheduler {address}")
    ended.assert_refused(f"lost the Dask scheduler at {address}")
    assert not Path("results.csv").exists()


def test_a_task_that_dask_forgot_is_not_waited_for():
    with pytest.raises(ConnectionError, match="lost its scheduler"):
        cluster_dask._result(SimpleNamespace(status="connecting"), Future())


def test_an_executor_chooses_its_workers(client, tmp_path):
    client.wait_for_workers(2, timeout=120)
    address, process = min(client.run(os.getpid).items())
    executor = client.get_executor(workers=[address])
    results = map_shared(with_process, Counted(1, tmp_path / "log"), range(9), executor=executor)
    assert list(results) == [(value, process) for value in range(9)]


def test_results_that_die_with_their_worker_are_made_again(client, tmp_path):
    client.wait_for_workers(2, timeout=120)
    results = map_shared(with_process, Counted(1, tmp_path / "log"), range(9), executor=client)
    first, process = next(results)
    os.kill(process, signal.SIGKILL)
    assert [first, *(value for value, _ in results)] == list(range(9))


def test_a_map_that_is_closed_early_leaves_no_task(client, tmp_path):
    results = map_shared(scaled, Counted(1, tmp_path / "log"), itertools.count(), executor=client)
    assert next(results) == 0
    results.close()
    for _ in range(600):
        if not client.cluster.scheduler.tasks:
            break
        time.sleep(0.1)
    assert not client.cluster.scheduler.tasks
