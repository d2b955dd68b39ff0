"""Hand a sweep to a cluster as a Ray job.

The sweep, the user's code and the data all go into the sweep folder. The job only resumes it.
"""

import shlex
import time

from clsweep.errors import InputError
from clsweep.orchestrator.cluster.jobs import RayJob
from clsweep.orchestrator.driver.plan import OnChange, Plan
from clsweep.orchestrator.driver.view import say
from clsweep.orchestrator.store.claim import claimed, live_claim

START_SECONDS = 120


def submit(plan: Plan, address: str, on_change: OnChange) -> str:
    """Waits until the job has begun a trial or says what it waits for. Gives the job's id."""
    plan.changed(on_change)
    job = RayJob(address)
    for notice in plan.notices():
        say(notice)
    with claimed(plan.folder.root, dict):
        plan.write(on_change)
        plan.stage_data(for_cluster=True)
    folder = shlex.quote(str(plan.folder))
    job_id = job.start(["resume", str(plan.folder), "--address", "auto"])
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and not (live_claim(plan.folder.root) or {}).get(
        "is_scheduling"
    ):
        if (ending := job.ending()) is not None:
            if ending:
                raise InputError(
                    f"The job {job_id} failed:\n{ending}\n"
                    f"The cluster needs clsweep installed, and must see {plan.folder} (use s3:// "
                    "or a shared disk)."
                )
            break
        time.sleep(0.5)
    say(
        f"Submitted. Follow it with `clsweep status {folder}`, and stop it with `ray job stop "
        f"{job_id}`."
    )
    return job_id
