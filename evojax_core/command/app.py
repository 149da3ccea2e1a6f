"""The `evojax-core` command. Heavy imports wait until the config has been checked."""

import atexit
import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from evojax_core.command.cache import cached_compilations
from evojax_core.command.config import Config, checked_figures, read_config
from evojax_core.command.joining import join
from evojax_core.command.loading import referenced
from evojax_core.problems.cec_data import MissingData
from evojax_core.sweeps.stored import load_results
from evojax_core.sweeps.sweep import sweep

app = typer.Typer(
    help="Evolutionary optimisation on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `run` wrote.")]


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Report bad input in a line. An error in the user's own code keeps its traceback."""
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes from what was saved.", err=True)
        raise typer.Exit(130) from None
    except (ValueError, TypeError, OSError, MemoryError, MissingData) as error:
        if getattr(error, "__notes__", None):
            raise
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None


@app.callback()
def _quick_exit() -> None:
    atexit.register(gc.freeze)  # Python would sweep a million objects on its way out


@app.command()
def run(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.toml")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to save, and to resume from.")],
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join other processes here.")
    ] = None,
    processes: Annotated[int | None, typer.Option(help="How many join.")] = None,
    process_id: Annotated[int | None, typer.Option(help="This one's number, from 0.")] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, gpu, gpu:1 or tpu. By default, where it is faster.")
    ] = None,
) -> None:
    """Run the experiment in a config. Tasks that Slurm's srun starts share the work."""
    with _plain_errors(), cached_compilations():
        join(coordinator, processes, process_id)
        plan = read_config(config)
        results = _perform(plan, out, device)
        if jax.process_index() == 0 and plan.task == "fit":
            from evojax_core.command.fits import write_fit

            write_fit(results, out, plan.cases[0][0])
        elif jax.process_index() == 0:
            from evojax_core.command.report import write_report

            write_report(results, out, plan.figures, plan.cases[0][0])


def _perform(config: Config, out: Path, device: str | None) -> Any:
    options: dict[str, Any] = config.options | {"out": out, "progress": True, "device": device}
    algorithm = next(iter(config.algorithms.values()))
    if config.task in ("sweep", "fit"):
        return sweep(config.cases[0][0], algorithm, **options)
    from evojax_core.analysis.study import characterization, study

    if config.task == "compare":
        from evojax_core.analysis.cautions import cautions

        for caution in cautions(config.algorithms, config.cases, config.judging, options):
            typer.echo(f"Warning: {caution}", err=True)
        return study(config.algorithms, config.cases, extra=config.judging, **options)
    return characterization(
        algorithm, config.cases, extra={"published": config.published}, **options
    )


@app.command()
def report(
    folder: Folder,
    figures: Annotated[
        str, typer.Option(help="Their formats, such as pdf or png,pdf,svg.")
    ] = "png",
) -> None:
    """Redraw the tables and plots from saved results."""
    from evojax_core.command.report import write_report

    with _plain_errors(), cached_compilations():
        formats = checked_figures(figures.split(","))
        write_report(load_results(folder), folder if folder.is_dir() else folder.parent, formats)


@app.command()
def verify(
    folder: Folder,
    sample: Annotated[int, typer.Option(min=1, help="How many runs to repeat.")] = 8,
    problem: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="The Problem, if no config made it.")
    ] = None,
) -> None:
    """Repeat some saved runs and compare their bits. This runs the code that the results name."""
    from evojax_core.command.verify import changed_environment, rerun_sample

    with _plain_errors(), cached_compilations():
        results = load_results(folder)
        sweeps = results if isinstance(results, list) else [results]
        matches = []
        for name, differences in rerun_sample(
            sweeps, sample, referenced(problem, Path()) if problem else None
        ):
            typer.echo(f"{name}: {'; '.join(differences) or 'identical'}")
            matches.append(not differences)
    typer.echo(f"{sum(matches)} of {len(matches)} runs match bit for bit.")
    if not all(matches):
        for change in changed_environment(sweeps[0]):
            typer.echo(f"Since the results were made: {change}.")
        raise typer.Exit(1)


@app.command("list")
def list_() -> None:
    """Show the built-in problems, and the algorithms with their settings."""
    from evojax_core.command.listing import listing

    typer.echo(listing())
