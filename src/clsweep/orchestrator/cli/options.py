"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Sweep = Annotated[str, Argument(metavar="SWEEP", help="A sweep file or a preset.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as learner.lr=1e-4.")
]
Dir = Annotated[str, Argument(metavar="DIR", help="A sweep's folder.")]
Address = Annotated[
    str | None, Option(metavar="ADDR", help="Join this Ray cluster: auto, or HOST:PORT.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="List the trials and their states, and run none.")
]
InProcess = Annotated[bool, Option("--in-process", help="Run without Ray, for a debugger.")]
Only = Annotated[
    list[str] | None,
    Option(metavar="TRIALS", help="An id, or words of a name: 'curl seed=0'. Repeatable."),
]
Rerun = Annotated[
    bool, Option("--rerun", help="Redo what a learner or metric did before its code changed.")
]
Keep = Annotated[bool, Option("--keep", help="Keep what was done before the code changed.")]
Dropped = Annotated[bool, Option("--all", help="Also the trials that have left the table.")]
Pdb = Annotated[
    bool, Option("--pdb", help="Run in process, and open the debugger where a learner raises.")
]
Force = Annotated[
    bool, Option("--force", help="Train the chosen trials again, whatever they have done.")
]
