"""The schedule alone: real plans and folders, and made-up news in place of workers."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from clsweep.errors import InputError
from clsweep.files import Folder
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.driver.schedule import BROKEN_AFTER, MAX_WAITING, Schedule
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.training.capture import HANG
from clsweep.orchestrator.training.job import Capacity, Ending, Progress, death
from clsweep.orchestrator.training.pack import Pack
from clsweep.orchestrator.training.worker import Worker
from clsweep.streams.shards import Shard
from tests.helpers import OWN_METRICS, SMALL_CURL, run_here, sweep
from tests.search.sweeps import hill_sweep

TWO_CPUS = Capacity([(2, 0)])
MANY_CPUS = Capacity([(1000, 0)])
ONE_GPU = Capacity([(8, 1)])


def begun(capacity=TWO_CPUS, **keys):
    plan = Plan.to_run(expand.load(sweep(**keys)), "out")
    plan.write()
    plan.stage_data(for_cluster=False)
    schedule = Schedule(plan)
    schedule.notices = schedule.begin(capacity)
    return schedule


def taken(schedule):
    """For learners that are not packed."""
    return [job for [job] in schedule.take()]


def tell(schedule, job, state, **more):
    return schedule.update(Progress(job.work.id, state, **more))


def fail(schedule, job, **more):
    return tell(schedule, job, TrialState.FAILED, error="no good", **more)


def test_one_seed_of_every_row_goes_before_the_next_seed():
    jobs = taken(begun(MANY_CPUS, grid={"learner.scale": [1, 2]}))
    assert [job.work.name for job in jobs] == [
        f"scale={scale} seed={seed}" for seed in (0, 1) for scale in (1, 2)
    ]


def test_one_data_set_goes_before_the_next_and_is_counted_down():
    schedule = begun(MANY_CPUS, grid={"stream.image_size": [8, 6]})
    jobs = taken(schedule)
    assert [job.work.config.data["image_size"][0] for job in jobs] == [8, 8, 6, 6]
    for job in jobs[:3]:
        tell(schedule, job, TrialState.FINISHED)
    assert [schedule.needs_data(job.work.config.data_id) for job in jobs[1:3]] == [False, True]


def test_the_interrupted_go_first_and_the_failed_last(orders, no_mirror):
    orders.give(0, 1, "raise cut")
    run_here(sweep(seeds=3), "--only", "seed=0")
    schedule = begun(MANY_CPUS, seeds=3)
    [last] = [job for job in taken(schedule) if job.work.trial.seed == 2]
    Attempt(schedule.plan.folder.root, last.work.id, last.attempt).begin({})
    assert [job.work.trial.seed for job in taken(begun(MANY_CPUS, seeds=3))] == [2, 1, 0]


def test_rows_that_share_a_training_are_one_job_of_the_largest_size():
    variants = {"few": {}, "all": {"eval.labels_per_class": "all", "resources.cpu": 2}}
    [job] = taken(begun(variants=variants, seeds=1))
    assert ([one.trial.config.label for one in job.work.requests], job.cpu) == (["few", "all"], 2)


def test_only_as_many_jobs_wait_as_fit():
    schedule = begun(seeds=9)
    first, _ = taken(schedule)
    assert taken(schedule) == []
    tell(schedule, first, TrialState.RUNNING)
    assert len(taken(schedule)) == 1
    assert len(list(taken(begun(Capacity([], open_ended=True), seeds=300)))) == MAX_WAITING


@pytest.mark.parametrize(
    ("capacity", "share", "waits"),
    [(TWO_CPUS, 0, False), (ONE_GPU, 0.2, False), (Capacity([(2, 0)], [(8, 1)]), 0.2, True)],
)
def test_auto_takes_a_fifth_where_there_are_gpus(capacity, share, waits):
    schedule = begun(capacity)
    assert ({job.gpu for job in taken(schedule)}, bool(schedule.notices)) == ({share}, waits)


def test_a_search_says_when_the_cluster_has_far_more_room_than_it_can_use():
    def notices(capacity, **search):
        plan = Plan.to_run(expand.load(hill_sweep(search=search | {"samples": 99})), "out")
        plan.write()
        plan.stage_data(for_cluster=False)
        schedule = Schedule(plan)
        schedule.take_on_search_work()
        return schedule.begin(capacity), len(taken(schedule))

    [notice], jobs = notices(Capacity([(64, 0)]))
    assert ("A higher search.parallel" in notice, jobs) == (True, 6)
    assert notices(Capacity([(64, 0)]), parallel=50) == ([], 50)
    space = {"learner.size": {"randint": [8, 10**9]}}
    assert notices(MANY_CPUS, algorithm="random", space=space) == ([], 99)
    assert notices(TWO_CPUS) == ([], 2)


def test_a_lost_worker_never_counts_against_a_sample():
    plan = Plan.to_run(expand.load(hill_sweep(search={"failures": "worst", "samples": 2})), "out")
    plan.write()
    plan.stage_data(for_cluster=False)
    schedule = Schedule(plan)
    schedule.take_on_search_work()
    schedule.begin(TWO_CPUS)
    lost, raised = taken(schedule)
    fail(schedule, raised, fault="final")
    while schedule.update(death(lost.work.id, "killed")).state != TrialState.FAILED:
        [lost] = taken(schedule)
    for search in (*plan.searches, *Plan.to_resume("out").searches):
        assert search.unscored == [lost.work.trial]


def test_what_no_node_has_is_refused():
    with pytest.raises(InputError, match="asks for 3 CPU and 0 GPU, and no node has that"):
        begun(resources={"cpu": 3})


def test_a_job_gives_up_after_its_retries_and_each_attempt_is_new():
    schedule, attempts, states = begun(seeds=1, run={"retries": 3}), [], []
    while jobs := taken(schedule):
        attempts.append(jobs[0].attempt[:4])
        states.append(fail(schedule, jobs[0]).state)
    assert (attempts, states) == (["0001", "0002", "0003"], ["interrupted"] * 2 + ["failed"])
    assert list(schedule.endings.values()) == [Ending(TrialState.FAILED, "no good")]


def test_a_checkpoint_gives_back_all_retries():
    schedule, attempts = begun(seeds=1, run={"retries": 2}), 0
    while jobs := taken(schedule):
        [job], attempts = jobs, attempts + 1
        if attempts in (2, 4):
            attempt = Attempt(schedule.plan.folder.root, job.work.id, job.attempt)
            attempt.checkpoint({"position": attempts}, {}, previous=None)
        fail(schedule, job)
    assert attempts == 6


def test_the_gpu_share_doubles_up_to_a_whole_gpu_and_the_next_run_remembers():
    schedule, shares = begun(ONE_GPU, seeds=1, run={"retries": 1}), []
    while jobs := taken(schedule):
        shares.append(jobs[0].gpu)
        fail(schedule, jobs[0], fault="out of memory")
    assert shares == [0.2, 0.4, 0.8, 1]
    assert [job.gpu for job in taken(begun(ONE_GPU, seeds=1))] == [1]


def test_a_learner_that_always_fails_is_held_back_until_one_job_gets_somewhere():
    schedule = begun(seeds=20, run={"retries": 1})
    slow, other = taken(schedule)
    tell(schedule, slow, TrialState.RUNNING)
    fail(schedule, other)
    while jobs := taken(schedule):
        for job in jobs:
            fail(schedule, job)
    assert BROKEN_AFTER <= len(schedule.ended) <= BROKEN_AFTER + 1
    assert len(schedule.held) == 19 - len(schedule.ended)
    tell(schedule, slow, TrialState.RUNNING, checkpoints=1)
    assert (schedule.held, len(taken(schedule))) == ([], 2)


def test_a_worker_that_dies_after_saving_its_result_has_finished():
    schedule = begun(seeds=1)
    [job] = taken(schedule)
    worker = Worker(job, lambda dataset: Shard(dataset).ask, capture=False)
    while worker.advance(lambda: False).state == TrialState.RUNNING:
        pass
    assert schedule.update(death(job.work.id, "killed")).state == TrialState.FINISHED
    [ending] = schedule.endings.values()
    assert (ending.state, "nmi" in ending.metrics, taken(schedule)) == ("finished", True, [])


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_worker_that_cannot_see_the_folder_says_so_and_writes_nothing(seeds):
    jobs = [replace(job, folder="elsewhere") for job in taken(begun(seeds=seeds))]
    news = Pack(jobs, lambda data: Shard(data).ask, capture=True).advance(lambda: False)
    assert [(one.fault, "cannot see" in one.error) for one in news] == [("storage", True)] * seeds
    assert not Path("elsewhere").exists()


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_folder_that_cannot_be_read_is_a_storage_fault(seeds, monkeypatch):
    def refuse(folder, name):
        raise OSError("the share is gone")

    pack = Pack(taken(begun(seeds=seeds)), lambda data: Shard(data).ask, capture=True)
    monkeypatch.setattr(Folder, "has", refuse)
    news = pack.advance(lambda: False)
    assert [(one.fault, "is gone" in one.error) for one in news] == [("storage", True)] * seeds


def test_the_stack_of_a_hang_goes_to_the_log_even_after_that_is_closed():
    script = """
import time
from clsweep.orchestrator.training.capture import ended_after
log = open("log", "w")
with ended_after(0.2, log):
    log.close()
    checkpoint = open("checkpoint", "w")
    time.sleep(60)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 1
    assert HANG.search(Path("log").read_text())
    assert Path("checkpoint").read_text() == ""


def test_when_ray_is_lost_only_the_running_jobs_have_died():
    schedule = begun(seeds=2, run={"retries": 1})
    running, waiting = taken(schedule)
    tell(schedule, running, TrialState.RUNNING, position=3, batches=12, scalars={"loss": 1.0})
    assert schedule.activity()["running"][running.work.id]["scalars"] == {"loss": 1.0}
    [lost] = schedule.recall()
    assert (lost.training_id, schedule.update(lost).state) == (running.work.id, "failed")
    schedule.begin(TWO_CPUS)
    assert [job.work for job in taken(schedule)] == [waiting.work]


def seeds_by_pack(packs):
    return [[job.work.trial.seed for job in pack] for pack in packs]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [[0, 1, 2, 3, 4], [5, 6]]),
        ({"resources": {"gpu": 0.3}}, [[0, 1, 2], [3, 4, 5], [6]]),
        ({"resources": {"gpu": 0.01}, "seeds": 9}, [list(range(8)), [8]]),
        ({"resources": {"gpu": 0}, "seeds": 2}, [[0], [1]]),
        ({"run": {"pack": False}, "seeds": 2}, [[0], [1]]),
        ({"eval": {"metrics": f"{OWN_METRICS}:sensitivity"}, "seeds": 2}, [[0], [1]]),
    ],
)
def test_trials_are_packed_up_to_a_whole_gpu(keys, expected):
    schedule = begun(Capacity([(32, 4)]), learner=SMALL_CURL, **{"seeds": 7} | keys)
    assert seeds_by_pack(schedule.take()) == expected


def test_only_learners_that_say_so_are_packed():
    variants = {"own": {}, "curl": {"learner": SMALL_CURL}, "kiera": {"learner.name": "kiera"}}
    packs = begun(Capacity([(32, 4)]), variants=variants).take()
    assert [[job.work.config.label for job in pack] for pack in packs] == [
        *(["own"], ["curl", "curl"], ["kiera"], ["own"], ["kiera"])
    ]


def test_a_failure_in_a_pack_costs_no_retry_and_the_job_then_runs_alone():
    schedule = begun(Capacity([(32, 4)]), learner=SMALL_CURL, seeds=5, run={"retries": 1})
    [pack] = schedule.take()
    for job in pack[2:]:
        attempt = Attempt(schedule.plan.folder.root, job.work.id, job.attempt)
        attempt.checkpoint({"position": 1}, {}, previous=None)
    faults = ["out of memory", "died", None, "died", "died"]
    for job, fault in zip(pack, faults, strict=True):
        assert fail(schedule, job, fault=fault).state == TrialState.INTERRUPTED
    again = list(schedule.take())
    assert seeds_by_pack(again) == [[4, 3], [2], [1], [0]]
    assert {job.gpu for pack in again for job in pack} == {0.2}
    assert fail(schedule, again[1][0]).state == TrialState.FAILED
