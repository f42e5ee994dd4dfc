"""The `lablib` command. Each command imports what it needs when it runs, so that all start quickly."""

import gc
import io
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from labcourse.cli import diagnosing, marking
from labcourse.notebooks import folders
from labcourse.paths import IS_INSTALLED
from lablib.errors import LabError, require

app = typer.Typer(
    help="A hands-on course on how language models generate their output.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
SOURCE = "Your instructor's handout. Default: the last one, or the course."
Source = Annotated[Path | None, typer.Option("--from", metavar="DIR", help=SOURCE)]
Folder = Annotated[Path, typer.Argument(metavar="DIR")]


def _serve(command: list[str], folder: str = ".") -> None:
    with subprocess.Popen(command, cwd=folder) as server:
        while server.returncode is None:
            with suppress(KeyboardInterrupt):  # the server got the same Ctrl-C, and may ask before it ends
                server.wait()
    raise typer.Exit(server.returncode)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context, folder: Annotated[str, typer.Argument(metavar="[DIR]")] = "work") -> None:
    """Copy the lessons that DIR lacks, and open JupyterLab there. Other options go to JupyterLab."""
    options = context.args
    if folder.startswith("-"):
        folder, options = "work", [folder, *options]
    try:
        init(Path(folder))
    except LabError as error:  # a handout that has gone is no reason to keep a learner from their work
        print(error)
    sys.stdout.flush()
    _serve([sys.executable, "-m", "jupyterlab", "--ServerApp.root_dir=.", *options], folder)


@app.command()
def init(folder: Folder, lessons: marking.Lessons = None, source: Source = None) -> None:
    """Copy the lessons that DIR lacks. Nothing is overwritten."""
    from labcourse.notebooks.update import stale

    copied = folders.copy_lessons(folder, lessons or (), source)
    print(f"Copied {len(copied)} notebooks to {folder}." if copied else f"{folder} has every notebook.")
    newer = [each.path.stem for each in stale(folder, folders.origin(folder)) if not each.obstacle]
    if newer:
        print(f"There is a newer version of: {', '.join(newer)}.")
        print(f"`python start.py update {folder}` brings it in, and keeps all that you wrote.")


@app.command()
def update(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: work/.")] = None,
    source: Source = None,
) -> None:
    """Bring the lessons in DIR up to date. All that you wrote is kept, and so is a copy of each old file."""
    from labcourse.notebooks import update

    print(update.update(folder or folders.work_dir(), source))


for command in (
    marking.check,
    marking.grade,
    marking.build,
    marking.incidents,
    marking.export,
    marking.autograder,
):
    app.command()(command)
app.command()(diagnosing.diagnose)


@app.command()
def fetch(
    models: Annotated[list[str] | None, typer.Argument(help="Hub names. Default: the course's.")] = None,
    ollama: Annotated[bool, typer.Option(help="Pull the Ollama model too.")] = False,
) -> None:
    """Download the models ahead of time, for work offline."""
    from lablib import settings
    from lablib.models import hub

    for name in models or hub.DOWNLOAD_GB:
        hub.download(name)
        print(f"{name}: on disk")
    if ollama or settings.backend() == "ollama":
        from lablib.backends.ollama import pull

        pull(settings.ollama_model())
        print(f"{settings.ollama_model()}: in Ollama")


@app.command()
def ollama() -> None:
    """Run an Ollama server until Ctrl-C. The conda environment holds one."""
    require(shutil.which("ollama"), "Ollama is not installed. Get it from ollama.com, or do without it.")
    _serve(["ollama", "serve"])


@app.command()
def doctor() -> None:
    """Report versions, device, models, Ollama and the sandbox, and how to mend what is missing."""
    from labcourse.cli.checkup import report

    for line in report():
        print(line)


@app.command()
def run(
    starts: Annotated[list[str] | None, typer.Argument(help="Lessons' numbers. Default: all.")] = None,
    save: Annotated[bool, typer.Option("--save", help="Store the outputs in solutions/.")] = False,
) -> None:
    """Run the solutions from the top, and report the time and the peak memory of each."""
    from labcourse.cli.running import run_solutions

    run_solutions(starts or [""], save)


@app.command()
def book(folder: Folder) -> None:
    """Build the web edition in DIR, from the saved runs. It shows no answer and no hidden test."""
    from labcourse.book import build

    require(not IS_INSTALLED, "The web edition is built from a clone of the course.")
    build(folder, folders.solutions_dir())
    print(f"Open {folder / 'index.html'}.")


def main() -> None:
    for stream in sys.stdout, sys.stderr:  # on Windows, redirected output lacks most of the world's letters
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # The environment may not be activated, and Jupyter and nbgrader look for their programs on PATH.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    gc.set_threshold(100_000)  # a term's rows are many small objects, and none of them is garbage
    try:
        app()
    except (LabError, OSError) as error:
        sys.exit(f"lablib: {error}")
