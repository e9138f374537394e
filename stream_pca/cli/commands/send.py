"""`stream-pca send`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from stream_pca.cli.options.connection import (
    add_kafka_flags,
    add_topic_config_flag,
    build_connection,
    require_topic,
)
from stream_pca.cli.options.flags import add_flags, configurable_option, get_explicit_options
from stream_pca.decoding.options import InputOptions, RegistrySettings
from stream_pca.errors import InvalidOptionsError, StreamPCAError, UnavailableError
from stream_pca.files.options import FileOptions
from stream_pca.model.options import ModelOptions
from stream_pca.runtime.progress_bar import show_progress

if TYPE_CHECKING:
    from stream_pca.files.message_encoder import MessageBatch, MessageEncoder
    from stream_pca.kafka.operations.sender import Sender
    from stream_pca.records.record_batch import RecordBatch

_SAMPLE_READINGS = 10_000  # the messages from which --dry-run builds rows with --interval


@click.command("send", short_help="Send a file's rows to a topic, or show how they would be read.")
@click.argument("file", required=False)
@add_kafka_flags
@configurable_option(
    "--key", metavar="COLUMN", help="Key each message by this column, and partition by it."
)
@configurable_option(
    "--spread", is_flag=True, help="Distribute messages round-robin over partitions."
)
@configurable_option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="Partitions for a topic that does not exist yet.  [default: 1]",
)
@configurable_option(
    "--rows-per-message",
    type=click.IntRange(1, 65_535),
    default=1,
    metavar="N",
    help="Pack this many rows into each message.",
)
@configurable_option(
    "--rate", type=click.FloatRange(1e-3, 1e9), metavar="ROWS", help="Rows a second, at most."
)
@click.option("--dry-run", is_flag=True, help="Show how a worker would read the first messages.")
@click.option(
    "--show",
    type=click.IntRange(1, 10_000),
    default=5,
    metavar="N",
    help="Messages that --dry-run shows.  [default: 5]",
)
@add_topic_config_flag
@add_flags(ModelOptions, "missing")
@add_flags(InputOptions)
@add_flags(FileOptions)
@add_flags(RegistrySettings)
def command(file: str | None, **values: Any) -> None:
    """Send the rows of FILE to a topic: CSV, TSV, JSON, Parquet, .npy or a workbook, or - for
    standard input. They go in order to one partition, unless you give --key or --spread.

    A file is validated first, so an invalid one sends nothing. A pipe's rows go as they arrive.
    --time-field sets each message's timestamp. --model-by, --pass-fields, --width, and the options
    of row assembly and of the registry are for --dry-run, which without FILE reads the topic.

    \b
    Example:
      stream-pca send readings.csv -b localhost:9092 -t sensors
      stream-pca send --dry-run -b localhost:9092 -t sensors --fields 'temp_*'
    """
    if values["key"] and values["spread"]:
        raise InvalidOptionsError("--key and --spread both choose the partition: give one of them")
    if values["dry_run"]:
        _print_preview(file, values)
        return
    if file is None:
        raise InvalidOptionsError("no file was given: name one, or - for standard input")
    topic, connection = require_topic(values), build_connection(values)

    from stream_pca.kafka.operations.sender import open_sender

    with _open_encoder(file, values) as encoder, open_sender(connection, topic) as sender:
        if encoder.source.is_rewindable:
            _validate_file(encoder, sender)
        try:
            _send_file(encoder, sender, values)
        except StreamPCAError as error:
            if not sender.n_rows:
                raise
            raise type(error)(f"{error} ({sender.n_rows:,} rows were sent before)") from error
    messages = f" in {sender.n_messages:,} messages" if sender.n_messages != sender.n_rows else ""
    click.echo(f"Sent {sender.n_rows:,} rows{messages} to {topic}")


@contextmanager
def _open_encoder(file: str, values: dict[str, Any]) -> Iterator[MessageEncoder]:
    from stream_pca.files.columns import ColumnSelection
    from stream_pca.files.input_file import open_input_file
    from stream_pca.files.message_encoder import EncodingOptions, MessageEncoder

    if values["tag_field"]:  # these describe the readings inside a message, for the worker
        has_many_times = "*" in (values["time_field"] or "")
        values = (
            values
            | {"tag_field": None, "fields": ()}
            | ({"time_field": None} if has_many_times else {})
        )
    selection = ColumnSelection(
        InputOptions(**get_explicit_options(InputOptions, values)),
        missing=get_explicit_options(ModelOptions, values).get("missing", ()),
    )
    with open_input_file(file) as source:
        yield MessageEncoder(
            source,
            FileOptions(**get_explicit_options(FileOptions, values)),
            selection,
            EncodingOptions(**get_explicit_options(EncodingOptions, values)),
        )


def _validate_file(encoder: MessageEncoder, sender: Sender) -> None:
    n_rows = 0
    with show_progress("Checking") as report_progress:
        for batch in encoder:
            sender.validate_messages(batch, encoder.source.build_error)
            n_rows += batch.n_rows
            report_progress(n_rows, encoder.source.get_fraction_read())


def _send_file(encoder: MessageEncoder, sender: Sender, values: dict[str, Any]) -> None:
    batch_start = 0.0
    with show_progress("Sending") as report_progress:
        for batch in encoder:
            sender.ensure_topic(
                values["partitions"], bool(batch.timestamps), values["topic_config"]
            )
            sender.validate_messages(batch, encoder.source.build_error)
            batch_end = encoder.source.get_fraction_read()
            for n_sent in sender.send(batch, values["spread"], values["rate"]):
                advance = ((batch_end or 0) - batch_start) * n_sent / len(batch.values)
                report_progress(sender.n_rows, batch_end and batch_start + advance)
            batch_start = batch_end or 0.0


def _print_preview(file: str | None, values: dict[str, Any]) -> None:
    import asyncio

    from stream_pca.decoding.decoder import Decoder
    from stream_pca.decoding.preview import format_assembled_preview, format_preview
    from stream_pca.decoding.sampling import has_alternating_fields, select_sample_features
    from stream_pca.model.inputs.feature_selection import PIPELINE_SAMPLE_ROWS
    from stream_pca.records.decoded_rows import DecoderUnavailableError

    options = InputOptions(**get_explicit_options(InputOptions, values))
    count = max(values["show"], _SAMPLE_READINGS if options.interval else PIPELINE_SAMPLE_ROWS)
    if file is None:
        from stream_pca.kafka.operations.sender import read_first_records

        topic = require_topic(values)
        records = asyncio.run(read_first_records(build_connection(values), topic, count))
    else:
        with _open_encoder(file, values) as encoder:
            records = _build_records(next(iter(encoder)), count)
        if encoder.n_binary_features is not None:  # a binary message has no field names
            width = options.width or encoder.n_binary_features
            options = replace(options, fields=(), time_field=None, width=width)
    decoder = Decoder(options, RegistrySettings(**get_explicit_options(RegistrySettings, values)))
    try:
        rows = decoder.decode(records.values, records.keys, records.headers)
    except DecoderUnavailableError as error:
        raise UnavailableError(str(error)) from error
    if options.interval:
        from stream_pca.engine.assembly.bounded import assemble_sample

        missing = get_explicit_options(ModelOptions, values).get("missing", ())
        rows = assemble_sample(records, rows, options, missing)
    excluded: dict[str, str] = {}
    if options.selects_by_values:
        rows, excluded = select_sample_features(rows)
    if options.interval:
        lines = format_assembled_preview(rows, len(records), values["show"], excluded)
    else:
        lines = format_preview(rows, min(values["show"], len(records)), excluded)
    for line in lines:
        click.echo(line)
    if not options.has_readings and has_alternating_fields(rows):
        click.echo(
            "Most messages have only a few of the fields: build complete rows with "
            "--interval DURATION"
        )


def _build_records(batch: MessageBatch, count: int) -> RecordBatch:
    """Return the first `count` messages as a worker would fetch them if they were sent now."""
    import numpy as np

    from stream_pca.records.record_batch import RecordBatch

    values = batch.values[:count]
    count = len(values)
    return RecordBatch(
        np.zeros(count, np.int32),
        np.arange(count),
        np.array((batch.timestamps or [time.time_ns() // 10**6] * count)[:count], np.int64),
        batch.keys[:count] if batch.keys else [None] * count,
        values,
        [()] * count,
    )
