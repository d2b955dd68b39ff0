"""Hand a sweep to a cluster as a Ray job.

The sweep, the user's code and the data all go into the sweep folder. The job only resumes it.
"""

import shlex
import time

from clsweep.errors import InputError
from clsweep.orchestrator.cluster.jobs import RayJob
from clsweep.orchestrator.driver.notices import notices
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.driver.view import say
from clsweep.orchestrator.store.claim import claimed, live_claim, refuse_if_claimed

START_SECONDS = 120


def stage(plan: Plan) -> list[str]:
    """Fill the folder, and give the command that runs it on a cluster's head."""
    refuse_if_claimed(plan.folder.root)
    plan.refuse_changed_code()
    for notice in notices(plan):
        say(notice)
    with claimed(plan.folder.root, dict):
        plan.write()
        plan.stage_data(for_cluster=True)
        plan.set_changed_trainings_aside()
    rerun = ["--rerun"] if plan.on_change == "rerun" else []  # For the metrics that have changed.
    return ["clsweep", "resume", str(plan.folder), "--address", "auto", *rerun]


def submit(plan: Plan, address: str) -> str:
    """Waits until the job has begun a trial or says what it waits for. Gives the job's id."""
    plan.refuse_changed_code()
    job, folder = RayJob(address), shlex.quote(str(plan.folder))
    job_id = job.start(stage(plan))
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and not _is_scheduling(plan):
        if job.has_ended():
            if job.has_succeeded():
                break
            raise InputError(
                f"The job {job_id} failed. The cluster needs clsweep installed, and must see "
                f"{plan.folder} (use s3:// or a shared disk). It said:\n{job.last_output()}"
            )
        time.sleep(0.5)
    say(
        f"Submitted. Follow it with `clsweep status {folder}`, and stop it with `ray job stop "
        f"{job_id}`."
    )
    return job_id


def _is_scheduling(plan: Plan) -> bool:
    claim = live_claim(plan.folder.root)
    return bool(claim and claim.get("is_scheduling"))
