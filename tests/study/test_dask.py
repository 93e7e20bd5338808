import os
import signal
import threading

import pytest
from distributed import Client, LocalCluster

from tests.forks import forked_dask_workers
from tests.study.test_study import check_a_study_of_two
from tests.study.test_watching import check_curves, check_epoch_lines
from tests.support import failure, finish, gepoc, outcome, results, start, tiny, wait_until


@pytest.fixture(scope="module")
def cluster():
    with (
        forked_dask_workers(),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as running,
    ):
        yield running


def on(cluster):
    return ["executor=dask", f"executor.address={cluster.scheduler_address}"]


def test_an_early_stop_equals_the_serial_one_and_cancels_the_rest(phantoms, cluster, tmp_path):
    rule = ["cv.folds=8", "stopping=predictive", "stopping.max_width=0.45", "final_model=refit"]
    gepoc("train", *tiny(phantoms, tmp_path / "serial"), *rule)
    gepoc("train", *tiny(phantoms, tmp_path / "dask"), *rule, *on(cluster))

    assert results(tmp_path / "dask")["stopped_early"]
    assert outcome(tmp_path / "dask") == outcome(tmp_path / "serial")
    serial, parallel = (
        {path.parent.name: path.read_bytes() for path in (tmp_path / name).glob("folds/*/weights*")}
        for name in ("serial", "dask")
    )
    assert parallel == serial
    with Client(cluster) as client:
        wait_until(lambda: not any(client.processing().values()))
    assert not (tmp_path / "dask" / "work").exists()


def test_a_worker_killed_mid_fold_changes_nothing(phantoms, cluster, tmp_path):
    longer = ["train.epochs=30", "train.patience=null"]
    gepoc("train", *tiny(phantoms, tmp_path / "serial"), *longer)
    run, killed = tmp_path / "dask", []
    with Client(cluster) as client:
        pids = client.run(os.getpid)

        def kill_a_busy_worker():
            wait_until(lambda: len(list(run.glob("work/*/checkpoint.safetensors"))) == 2)
            killed.append(
                next(pids[worker] for worker, keys in client.processing().items() if keys)
            )
            os.kill(killed[0], signal.SIGKILL)

        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        gepoc("train", *tiny(phantoms, run), *longer, *on(cluster), "compute.checkpoint_seconds=0")

    assert killed
    assert outcome(run) == outcome(tmp_path / "serial")


def test_a_study_of_two_decides_as_the_serial_one(phantoms, reference_run, cluster, tmp_path):
    check_a_study_of_two(phantoms, reference_run, tmp_path, *on(cluster))


def test_a_workers_error_reaches_the_user(phantoms, cluster, tmp_path, capsys):
    overrides = [*tiny(phantoms, tmp_path), *on(cluster), "train.learning_rate=1e30"]
    assert "not finite" in failure(capsys, "train", *overrides)


def test_local_workers_need_no_scheduler(phantoms, reference_run, tmp_path):
    output = finish(start(*tiny(phantoms, tmp_path), "executor=dask", "tracker=tensorboard"))
    assert "Traceback" not in output
    assert outcome(tmp_path) == outcome(reference_run)
    check_epoch_lines(tmp_path)
    check_curves(tmp_path)
