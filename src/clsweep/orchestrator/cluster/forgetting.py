"""Keep Tune from holding on to every trial that has ended.

It keeps each with its configuration and results, for the `ResultGrid` that we never ask for.
It has no public way to let one go.
"""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler


class ForgetfulScheduler(FIFOScheduler):
    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        controller = tune_controller._tune_controller
        ended = controller._stopped_trials | controller._failed_trials
        ended -= controller._trial_to_actor.keys()  # These are still being cleaned up.
        for trials in (controller._stopped_trials, controller._failed_trials):
            trials -= ended
        controller._trials_to_cache -= ended
        controller._trials[:] = [one for one in controller._trials if one not in ended]
        for one in ended:
            controller._trial_metadata.pop(one.trial_id, None)
