"""The commands that prepare a data set, and show what was made of it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from clsweep.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from clsweep.streams.stream import Stream

WHAT = "A built-in data set, a path to your own, a preset or a sweep file."
PICTURES = (".png", ".pdf", ".svg")


def fetch(names: Annotated[list[str], Argument(metavar="DATA...", help=WHAT)]) -> None:
    """Download and convert data now, for nodes that have no internet."""
    from clsweep.orchestrator.sweep.inspecting import stream_layers
    from clsweep.orchestrator.sweep.stream_section import StreamResolver

    for name in names:
        resolver, lines = StreamResolver(name), {}
        for layer in stream_layers(name, []):
            dataset, data = resolver.prepared(layer).dataset, resolver.resolve(layer).data
            lines[dataset.id] = f"{data.name}: {len(dataset):,} images in {dataset.folder}"
        print(*lines.values(), sep="\n")


def show(
    name: Annotated[str, Argument(metavar="DATA", help=WHAT)],
    settings: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Stream settings, such as scenario=blurry."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Of the stream.")] = 0,
    sheet: Annotated[
        str | None, Option(metavar="FILE", help="Draw samples of each class and task.")
    ] = None,
    timeline: Annotated[
        str | None, Option(metavar="FILE", help="Draw the classes over time.")
    ] = None,
) -> None:
    """Say what a data set is taken to hold, and which tasks its stream has."""
    from clsweep.orchestrator.report import streams
    from clsweep.orchestrator.sweep.inspecting import stream_layers, with_a_scenario
    from clsweep.orchestrator.sweep.stream_section import StreamResolver

    for file in filter(None, (sheet, timeline)):
        if Path(file).suffix.lower() not in PICTURES:
            raise InputError(f"{file}: end the name in one of {', '.join(PICTURES)}.")
    resolver, shown = StreamResolver(name), set()
    layers = list(stream_layers(name, settings or []))
    for number, layer in enumerate(layers, 1):
        prepared = resolver.prepared(layer)
        if (dataset := prepared.dataset).id not in shown:
            shown.add(dataset.id)
            print(*streams.describe_data(resolver.resolve(layer).data.name, prepared), sep="\n")
        layer = with_a_scenario(layer, dataset)
        split = str(layer["eval.split"].value).lower() if "eval.split" in layer else "test"
        stream = resolver.stream(layer, dataset, seed, split)
        print(f"\nThe {resolver.resolve(layer).found.name} stream at seed {seed}:")
        print(*streams.describe_stream(stream), "", sep="\n")
        if sheet or timeline:
            _draw(stream, sheet, timeline, ending=f"-{number}" if len(layers) > 1 else "")


def _draw(stream: Stream, sheet: str | None, timeline: str | None, ending: str) -> None:
    from clsweep.orchestrator.report import drawing, stream_figures
    from clsweep.streams.feed import Feed
    from clsweep.streams.shards import Shard

    with drawing.styled():
        if sheet:
            feed = Feed(stream, Shard(stream.dataset).ask)
            _save(stream_figures.sample_sheet(feed), sheet, ending)
        if timeline:
            _save(stream_figures.timeline(stream), timeline, ending)


def _save(figure: Figure, file: str, ending: str) -> None:
    from clsweep.files import typed_path

    path = typed_path(file)
    figure.savefig(path := path.with_stem(path.stem + ending), dpi=130)
    print(f"Wrote {path}.")
