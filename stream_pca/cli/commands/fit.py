"""`stream-pca fit`."""

import gc
from pathlib import Path
from typing import Any

import click

from stream_pca.cli.options.backtest import add_events_flag
from stream_pca.cli.options.flags import (
    add_flags,
    config_file,
    configurable_option,
    get_explicit_options,
)
from stream_pca.decoding.assembly_options import ASSEMBLY_OPTION_NAMES, AssemblyOptions
from stream_pca.decoding.options import InputOptions
from stream_pca.engine.options import PipelineOptions
from stream_pca.errors import InvalidOptionsError
from stream_pca.files.options import FileOptions
from stream_pca.model.options import ModelOptions
from stream_pca.runtime.tuning import tune_process

_TARGET_RECALL = 0.9
_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


def _parse_subsets(
    _ctx: click.Context, _param: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]]:
    subsets = {}
    for text in texts:
        name, _, fields = map(str.strip, text.partition("="))
        if not name or not fields or name in subsets:
            raise click.BadParameter(
                f"write a new name and its fields, as in 'hot=temp_*': {text!r}"
            )
        subsets[name] = [field.strip() for field in fields.split(",")]
    return subsets


@click.command("fit", short_help="Fit the same model to a file, with no broker.")
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Print a components message, and only that.")
@click.option(
    "--save", type=_FILE, help="Write the model's full state, for --model or `model load`."
)
@click.option(
    "--scores",
    type=_FILE,
    help="Write each row's labels and scores in the fitted basis: .csv, .tsv, .parquet or .jsonl.",
)
@click.option(
    "--streamed",
    is_flag=True,
    help="Score each row by the rows before it, as a worker does, for --scores and --report.",
)
@configurable_option("--residuals", is_flag=True, help="Add each feature's residual to --scores.")
@click.option(
    "--history",
    type=_FILE,
    help="Write the loadings and variance shares at each --history-every, in a format of --scores.",
)
@add_flags(PipelineOptions, "history_every")
@click.option(
    "--recall",
    is_flag=True,
    help="Print cosine recall@10 and bytes a vector for each k, on held-out rows.",
)
@click.option(
    "--target-recall",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="FRACTION",
    help=f"The recall that --recall recommends a setting for.  [default: {_TARGET_RECALL}]",
)
@click.option("--report", type=_FILE, help="Write one self-contained HTML page of plots.")
@click.option(
    "--subset",
    "subsets",
    multiple=True,
    metavar="NAME=FIELDS",
    callback=_parse_subsets,
    help="Also fit these of the features alone, to compare their variance. Repeatable.",
)
@click.option(
    "--factors", type=click.IntRange(1), metavar="N", help="Print the loadings of varimax factors."
)
@configurable_option(
    "--model", type=_FILE, help="Learn nothing, and score with this saved or exported model."
)
@configurable_option(
    "--alerts",
    is_flag=True,
    help="List the alarms that a worker with --alerts would raise. Implies --streamed.",
)
@add_events_flag
@add_flags(ModelOptions)
@add_flags(InputOptions, "fields", "width", "date_order", "vector_type", "mode_field", "skip_modes")
@add_flags(AssemblyOptions, *(name for name in ASSEMBLY_OPTION_NAMES if name != "idle_timeout"))
@configurable_option(
    "--time-field",
    metavar="COLUMN",
    help="The event time. It orders the rows for differences, lags, windows and half-lives.",
)
@add_flags(FileOptions)
@config_file
def command(file: str, **values: Any) -> None:
    """Fit the model to FILE: CSV, TSV, JSON, Parquet, .npy or a workbook, plain or gzip, or - for
    standard input. Prints the spectrum, the cumulative share of the variance and the chosen k.

    \b
    Example:
      stream-pca fit readings.csv -k 0.9 --standardize --scores scores.csv
    """
    values["recall"] = values["recall"] or values["target_recall"] is not None
    if values["residuals"] and not values["scores"]:
        raise InvalidOptionsError("--residuals adds columns to the scores: add --scores")
    if values["history"] and not values["history_every"]:
        raise InvalidOptionsError("--history needs a period: add --history-every, such as 30d")
    if values["history_every"] and not (values["history"] or values["report"]):
        raise InvalidOptionsError("--history-every needs an output: add --history or --report")
    for name in "factors", "alerts", "recall":
        if values["as_json"] and values[name]:
            raise InvalidOptionsError(
                f"--json prints only a components message: run --{name} without it"
            )
    if values["events"] and not values["alerts"]:
        raise InvalidOptionsError("--events needs --alerts")
    if values["streamed"] and not (values["scores"] or values["report"]):
        raise InvalidOptionsError("--streamed says how rows are scored: add --scores or --report")
    for option_name in ("streamed", "factors", "subsets", "recall", "history_every"):
        if values["model"] and values[option_name]:
            name = "subset" if option_name == "subsets" else option_name.replace("_", "-")
            raise InvalidOptionsError(
                f"--model learns nothing from the file, so it cannot take --{name}"
            )
    _require_distinct_paths(file, values)

    tune_process()
    from stream_pca.fit.job import FitJob
    from stream_pca.fit.runner import run_job

    job = FitJob(
        file=file,
        file_options=FileOptions(**get_explicit_options(FileOptions, values)),
        input_options=InputOptions(**get_explicit_options(InputOptions, values)),
        model_options=get_explicit_options(ModelOptions, values),
        model=values["model"],
        save=values["save"],
        scores=values["scores"],
        streamed=bool(values["streamed"] or values["alerts"] or values["mode_field"]),
        report=values["report"],
        subsets=values["subsets"],
        factors=values["factors"],
        as_json=values["as_json"],
        alerts=values["alerts"],
        events=values["events"],
        residuals=bool(values["residuals"]),
        history=values["history"],
        history_period_ms=PipelineOptions(history_every=values["history_every"]).history_period_ms,
        target_recall=(values["target_recall"] or _TARGET_RECALL) if values["recall"] else None,
    )
    for line in run_job(job):
        click.echo(line)
    gc.freeze()  # otherwise the collection at exit traverses all of Numba's objects


def _require_distinct_paths(file: str, values: dict[str, Any]) -> None:
    """Raise if an output would overwrite the input, the model or another output."""
    role_by_path = {Path(file).resolve(): "the input"}
    for name in ("model", "events", "save", "scores", "report", "history"):
        path, flag = values[name], f"--{name}"
        if path and (other := role_by_path.setdefault(path.resolve(), flag)) != flag:
            raise InvalidOptionsError(f"{flag} and {other} are the same file, {path}: name another")
