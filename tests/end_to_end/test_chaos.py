"""Kill anything at random moments. `make chaos` runs the long one."""

import random
import time
from collections import Counter
from pathlib import Path

import pytest

import clsweep
from tests.helpers import (
    OWN_METRICS,
    SMALL_CURL,
    SMALL_KIERA,
    assert_mirrored,
    descendants,
    kill,
    outcome,
    started,
    status,
    sweep,
    wait_for,
)

TARGETS = {
    "learner": lambda driver: descendants(driver, "ray::ResourceTrainable"),
    "shard": lambda driver: descendants(driver, "ray::ShardActor"),
    "mirror": lambda driver: descendants(driver, "orchestrator.mirror"),
    "ray": lambda driver: [
        p for name in ("raylet", "gcs_server", "ray::") for p in descendants(driver, name)
    ],
    "driver": lambda driver: [driver],
    "everything": lambda driver: [*descendants(driver), driver],
}
WEIGHTS = [10, 5, 1, 1, 2, 1]


def saved():
    return (
        {trial["id"]: trial["position"] for trial in status()}
        if Path("out/sweep.json").exists()
        else {}
    )


def wait_for_progress(driver, since):
    wait_for(lambda: driver.poll() is not None or sum(saved().values()) > sum(since.values()))


@pytest.mark.parametrize(
    "kills", [pytest.param(4, marks=pytest.mark.slow), pytest.param(100, marks=pytest.mark.chaos)]
)
def test_nothing_is_lost_or_different(kills):
    """A checkpoint follows every batch, so most kills fall in the middle of one."""
    chance, done = random.Random(kills), Counter()
    variants = {"curl": {"learner": SMALL_CURL}, "kiera": {"learner": SMALL_KIERA | {"chunk": 200}}}
    stream = {"dataset": "digits", "batch_size": 20, "batches_per_task": 30}
    targets = (
        chance.choices(list(TARGETS), WEIGHTS, k=kills)
        if kills > 4
        else ["learner", "shard", "everything", "learner"]
    )
    seeds = 1
    while done.total() < kills:
        seeds += (
            1 if kills == 4 else 2
        )  # The sweep is extended too, so there is always work to kill.
        file = sweep(
            seeds=seeds,
            stream=stream,
            variants=variants,
            grid={"eval.labels_per_class": [2, 5]},
            eval={"metrics": [f"{OWN_METRICS}:sensitivity"]},
            run={"checkpoint_seconds": 0, "retries": 20, "keep": "tasks"},
        )
        before = saved()
        with started("run", file, "--out", "out") as driver:
            while done.total() < kills and driver.poll() is None:
                wait_for_progress(driver, before)
                time.sleep(chance.uniform(0, 0.5))
                target, earlier = targets[done.total()], before
                before = saved()
                assert all(before[key] >= position for key, position in earlier.items())
                if victims := TARGETS[target](driver) if driver.poll() is None else []:
                    kill([chance.choice(victims)] if target in ("learner", "shard") else victims)
                    done[target] += 1
                elif target == "mirror":
                    targets[done.total()] = "learner"
                time.sleep(0.2)
            assert driver.wait(600) in (0, -9), Path("driver.log").read_text()
    print(
        f"Killed: {dict(done)}; {2 * seeds} trainings, "
        f"{len(list(Path('out/trainings').glob('*/*')))} attempts."
    )

    assert clsweep.run(file, out="out", in_process=True).finished
    clsweep.run(file, ["run.checkpoint_seconds=1000"], out="unbroken", in_process=True)
    for folder in ("out", "unbroken"):  # The states kept between the kills are the right ones too.
        assert clsweep.evaluate(folder, "eval.labels_per_class=9", in_process=True).finished
    assert outcome("out") == outcome("unbroken")
    assert_mirrored("out")
