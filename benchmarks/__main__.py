"""Print the ratios of docs/performance.md. `make bench` runs this.

KIERA_PROGRAM and STAM_PROGRAM may name folders with the authors' programs.
"""

import argparse
import os

from benchmarks import curl, guards, measure, orchestration, peers, search, trials

PAPER_BATCHES, OVERHEAD_BATCHES, SCALING_BATCHES, TRIALS = 5000, 1000, 300, 200


def show(work, ours, theirs, unit, against):
    print(
        f"{work}: {ours:.3g} {unit} against {theirs:.3g} {unit} for {against}: "
        f"{theirs / ours:.1f}x",
        flush=True,
    )


def one_core(parts):
    kiera, stam = (os.environ.get(name) for name in ("KIERA_PROGRAM", "STAM_PROGRAM"))
    tasks = {"orchestration": (orchestration.compare, TRIALS)} if "orchestration" in parts else {}
    for scenario in ("permuted", "split") if "kiera" in parts and kiera else ():
        tasks[f"authors {scenario}"] = (peers.kiera, os.path.realpath(kiera), scenario)
    for scenario in ("permuted", "split") if "kiera" in parts else ():
        tasks[scenario] = (trials.trial, f"kiera-{scenario}-mnist")
    if "kiera" in parts:
        tasks["mosaic"] = (trials.trial, "kiera-split-mnist", "learner.name=mosaic")
    if "authors split" in tasks:
        tasks["command"] = (measure.clsweep, "run", "kiera-split-mnist", "seeds=1")
    if "curl" in parts:
        tasks["update"] = (curl.update_seconds,)
    if "stam" in parts and stam:
        tasks["stam"] = (peers.stam, os.path.realpath(stam), 2000)
    found = measure.on_one_core_each(tasks)

    if "update" in found:
        show(
            "CURL update",
            1e3 * found["update"]["ours"],
            1e3 * found["update"]["plain"],
            "ms",
            "plain float32",
        )
    for scenario in found.keys() & {"split", "permuted"}:
        if authors := found.get(f"authors {scenario}"):
            show(
                f"KIERA, {scenario} MNIST",
                found[scenario]["seconds"],
                authors["seconds"],
                "s",
                "the authors'",
            )
        else:
            print(
                f"KIERA, {scenario} MNIST: {found[scenario]['seconds']:.1f} s. Set KIERA_PROGRAM "
                "for a ratio."
            )
    if authors := found.get("authors split"):
        work = "KIERA, split MNIST through `clsweep run`"
        show(work, found["command"], authors["seconds"], "s", "the authors' trial")
    if "mosaic" in found:
        show(
            "Mosaic, split MNIST",
            found["mosaic"]["seconds"],
            found["split"]["seconds"],
            "s",
            "KIERA",
        )
    if "stam" in found:
        show(
            "STAM image",
            1e3 * found["stam"]["ours"],
            1e3 * found["stam"]["theirs"],
            "ms",
            "the authors'",
        )
    if costs := found.get("orchestration"):
        show("Orchestration", costs["ours"], costs["stock"], "s", "Tune with its MLflow callback")
        show("Orchestration", costs["ours"], costs["floor"], "s", "Tune with no logger")


def guarding():
    tasks = {name: (guards.share, *case) for name, case in guards.CASES.items()}
    for name, (seconds, share) in measure.on_one_core_each(tasks).items():
        print(f"{name}: the guards take {share:.1%} of {seconds:.1f} s")


def searching():
    tasks = {name: (search.compare, name) for name in search.PROBLEMS}
    for name, found in measure.on_one_core_each(tasks).items():
        theirs, against = found["stock trainings"], "OptunaSearch under Repeater"
        if theirs:
            show(f"Search of {name}", found["trainings"], theirs, "trainings", against)
        else:
            print(f"Search of {name}: {against} is not as good within {search.MOST_TRAININGS}")


def overhead(batches):
    """A run's cost besides learning hardly depends on its length, so a window will do."""
    found = measure.on_one_core_each(
        {"bare": (curl.bare_seconds, batches), "run": (curl.run_seconds, batches)}
    )
    bare, run, scale = found["bare"], found["run"], PAPER_BATCHES / batches
    whole = run["whole"] + (scale - 1) * run["train_seconds"]
    how = "measured" if scale == 1 else f"scaled from {batches} batches a task"
    print(
        f"CURL trial through `clsweep run`: {whole:.0f} s against {scale * bare:.0f} s for a bare "
        f"loop: {whole / (scale * bare) - 1:+.1%} ({how})"
    )


def scaling(batches):
    one = measure.call(curl.run_seconds, batches, 1, cores=measure.CORES[:1])["whole"]
    two = measure.call(curl.run_seconds, batches, 2)["whole"]
    print(
        f"Two trials on two cores: {two:.0f} s against {one:.0f} s for one on one: "
        f"{2 * one / two:.2f}x the throughput"
    )


def main():
    everything = [
        "curl",
        "kiera",
        "stam",
        "orchestration",
        "guards",
        "search",
        "overhead",
        "scaling",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(everything)}")
    parser.add_argument("--full", action="store_true", help="time the overhead on a whole trial")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(everything):
        parser.error(f"there is no part {min(unknown)}")
    parts = arguments.parts or everything
    # Convert the data and compile the kernels, which happens once for each installation.
    measure.call(
        trials.trial,
        "kiera-split-mnist",
        "stream.batches_per_task=1",
        "learner.opening_epochs=1",
        "eval.labels_per_class=1",
    )
    measure.call(trials.trial, curl.PRESET, "stream.batches_per_task=1", "learner.components=3")
    one_core(parts)
    if "guards" in parts:
        guarding()
    if "search" in parts:
        searching()
    if "overhead" in parts:
        overhead(PAPER_BATCHES if arguments.full else OVERHEAD_BATCHES)
    if "scaling" in parts:
        scaling(SCALING_BATCHES)


if __name__ == "__main__":
    main()
