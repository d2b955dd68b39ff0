"""Add the finished trials of some sweep folders to docs/reproduction.csv, and write the page again.

make reproduction FOLDERS="sweeps/kiera-split-mnist sweeps/baselines"
"""

import csv
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

from jinja2 import StrictUndefined, Template

from clsweep.files import digest
from clsweep.orchestrator.report import catalogue, results, statistics
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.sweep import expand, overrides
from clsweep.orchestrator.sweep.config import spell

DOCS = Path(__file__).parents[1] / "docs"
KEYS = ("preset", "config", "changes", "seed")
METRICS = (*catalogue.METRICS, "layers", "adam_probe")


@cache
def configs(preset):
    return {one.label: one for one in expand.load(preset, with_data=False).configs}


def read():
    with (DOCS / "reproduction.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def records(folder):
    """A sweep must have a preset's name and labels. Where its settings differ, that is recorded."""
    for row in results.load([SweepFolder(folder)]):
        if row.sweep not in overrides.preset_names() or row.label not in configs(row.sweep):
            raise SystemExit(f"{folder}: {row.label} of {row.sweep} is not a row of a preset.")
        preset = configs(row.sweep)[row.label].settings()
        changes = [
            f"{key}={Path(spell(value)).name}"
            for key, value in row.config.settings().items()
            if preset.get(key) != value
        ]
        for seed, scores in row.finished.items():
            used = {f"{one['device']}, {one['precision']}" for one in scores.environments}
            metrics = {
                name: f"{value:.6g}"
                for name, value in row.final_values[seed].items()
                if name in METRICS
            }
            names = dict(
                zip(KEYS, (row.sweep, row.label, " ".join(changes), str(seed)), strict=True)
            )
            yield names | {"device": " and ".join(sorted(used))} | metrics


def is_from_a_cpu(record):
    """A CPU and a GPU have different fast paths, so their seeds make separate rows."""
    return record["device"].startswith("CPU")


def add(folders):
    """A result that is there stays, so that no seed can be replaced by a luckier run of it."""
    known = {}
    for record in [*read(), *(record for folder in folders for record in records(folder))]:
        known.setdefault((*(record[key] for key in KEYS), is_from_a_cpu(record)), record)
    with (DOCS / "reproduction.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*KEYS, "device", *METRICS], lineterminator="\n")
        writer.writeheader()
        writer.writerows(known[key] for key in sorted(known))


def page():
    seeds = defaultdict(lambda: defaultdict(dict))
    for record in read():  # Presets that share a row share its results.
        row = digest(configs(record["preset"])[record["config"]].settings())
        seeds[row][record["changes"], is_from_a_cpu(record)].setdefault(record["seed"], record)

    def table(presets, *metrics, only=None, holding=""):
        lines = [
            ["Row", "n", *(f"`{name}`" for name in metrics), "Device"],
            ["---"] * (len(metrics) + 3),
        ]
        for preset in presets.split():
            for label, config in configs(preset).items():
                if (only and label not in only) or holding not in label:
                    continue
                name = f"{preset} {label}".removesuffix(" kiera") if " " in presets else label
                found = seeds[digest(config.settings())] or {("", True): {}}
                for (changes, _), runs in found.items():
                    summaries = [
                        statistics.summarise([float(run[m]) for run in runs.values() if run[m]])
                        for m in metrics
                    ]
                    cells = [
                        catalogue.figure(catalogue.info(m), one.mean, one.std)
                        for m, one in zip(metrics, summaries, strict=True)
                    ]
                    devices = "; ".join(
                        sorted(
                            {
                                run["device"]
                                .replace("NVIDIA ", "")
                                .replace(" 80GB HBM3", "")
                                .replace(" (AVX512)", "")
                                for run in runs.values()
                            }
                        )
                    )
                    lines.append(
                        [
                            f"**{name}**" + f" `{changes}`" * bool(changes),
                            str(len(runs) or "not run"),
                            *cells,
                            devices,
                        ]
                    )
                if config.published:
                    lines.append(
                        [
                            "published",
                            "",
                            *(
                                catalogue.figure(catalogue.info(m), *config.published.get(m, ()))
                                for m in metrics
                            ),
                            "",
                        ]
                    )
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)

    def has_results(preset):
        return sum(bool(seeds[digest(one.settings())]) for one in configs(preset).values())

    template = Path(__file__).with_name("reproduction.md.jinja").read_text("utf-8")
    return Template(
        template, undefined=StrictUndefined, keep_trailing_newline=True, trim_blocks=True
    ).render(table=table, has_results=has_results, configs=configs)


if __name__ == "__main__":
    add(sys.argv[1:])
    (DOCS / "reproduction.md").write_text(page(), "utf-8")
