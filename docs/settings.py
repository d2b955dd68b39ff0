"""Write settings.md from the settings' own classes: `python docs/settings.py`."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from clsweep.learners import BUILTIN
from clsweep.orchestrator.plugins.learners import find_learner, learner_class
from clsweep.orchestrator.scoring.settings import EvalSettings
from clsweep.orchestrator.sweep.config import Resources, RunSettings, spell
from clsweep.orchestrator.sweep.search import SearchSettings
from clsweep.streams.scenarios import SCENARIOS, Scenario
from clsweep.streams.sources.source import DataSettings

BARS = str.maketrans({"|": r"\|"})
HEAD = """# Settings

Every key of a [sweep file](sweeps.md) but `stream.dataset` and `learner.name` has a default.
`python docs/settings.py` writes this page from the code.
"""


def meaning(field):
    if get_origin(field.annotation) is not Literal:
        return field.description
    *others, last = (f"`{spell(choice)}`" for choice in get_args(field.annotation))
    return f"{', '.join(others)} or {last}. {field.description}" if others else field.description


def table(fields):
    rows = [
        f"| `{name}` | "
        f"{'' if field.is_required() or field.default is None else f'`{spell(field.default)}`'} | "
        f"{meaning(field).translate(BARS)} |"
        for name, field in fields.items()
    ]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows, ""]) if rows else ""


def sections(kinds, shared):
    """Each kind's own settings, after a pointer to the earlier kind that has the rest."""
    earlier = {}
    for name, (model, about) in kinds.items():
        fields = {key: field for key, field in model.model_fields.items() if key not in shared}
        common = {
            other: [
                key
                for key in fields
                if key in theirs and table({key: theirs[key]}) == table({key: fields[key]})
            ]
            for other, theirs in earlier.items()
        }
        like = max(common, key=lambda other: len(common[other]), default=None)
        same = common.get(like, [])
        pointer = f"As for `{like}`: {', '.join(f'`{key}`' for key in same)}.\n" if same else ""
        yield from (
            f"### {name}\n",
            about and f"{about}\n",
            pointer,
            table({key: one for key, one in fields.items() if key not in same}),
        )
        earlier[name] = fields


def page():
    learners = {
        name: (learner_class(find_learner(name, Path())[1]).Settings, "") for name in BUILTIN
    }
    parts = [
        HEAD,
        "## stream\n",
        table(DataSettings.model_fields | Scenario.model_fields),
        "`scenario` is one of the following, or [your own](streams.md#your-own-scenario). "
        "It is `split` by default.\n",
        *sections(
            {name: (kind, kind.__doc__) for name, kind in SCENARIOS.items()}, Scenario.model_fields
        ),
        "## learner\n",
        "`name` is one of the following, or [your own](own-learner.md). `labels-only` has no "
        "settings.\n",
        *sections({name: one for name, one in learners.items() if one[0].model_fields}, ()),
    ]
    for name, model in (("eval", EvalSettings), ("resources", Resources), ("run", RunSettings)):
        parts += [f"## {name}\n", table(model.model_fields)]
    parts += [
        "## search\n",
        "[search.md](search.md) describes `space` and `stream`.\n",
        table(SearchSettings.model_fields),
    ]
    return "\n".join(filter(None, parts))


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), "utf-8")
