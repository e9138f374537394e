"""Runs a pipeline's stage alone, so that tests see its rows before any model does."""

from collections import defaultdict

import numpy as np
import pandas as pd

from stream_pca.engine.assembly.assembler import RowAssembler
from stream_pca.engine.progress import advance_watermark
from stream_pca.engine.router import Router
from stream_pca.engine.storage.journal import InputProgress
from stream_pca.engine.storage.snapshot import ProgressState
from stream_pca.records.record_batch import RecordCollector
from tests.assembly.readings import START_MS
from tests.engine.harness import decode_slices, make_batch, make_factory

TAG_OPTIONS = {"interval": "1s", "tag_field": "tag", "time_field": "ts"}
QUALITY_OPTIONS = {"quality_field": "quality", "good_quality": ("192",)}
NOW_MS = START_MS + 10**9


class StageDriver:
    def __init__(self, partition_count=1, create_stage=None, limits=None, **options):
        self.settings = settings = make_factory(n_components=2, **options).settings
        self._create_stage = create_stage or (
            lambda: RowAssembler(settings.input, settings.model.missing, **limits or {})
        )
        self.stage, self.partition_count, self.now_ms = (
            self._create_stage(),
            partition_count,
            NOW_MS,
        )
        self.out, self.rows = RecordCollector(), defaultdict(list)
        self._offsets, self._progress = [0] * partition_count, ProgressState(0, {})

    def feed(self, messages, partition=0, batch_size=None):
        for start in range(0, len(messages), batch_size := batch_size or len(messages) or 1):
            values = messages[start : start + batch_size]
            batch = make_batch(values, None, self._offsets[partition], partition)
            self._offsets[partition] += len(values)
            for part in decode_slices(self.settings, batch):
                self.out.rejected_rows += part.rejected_rows
                if part.rows:
                    self._collect(self.stage.process_rows(part.rows, self._admit(), self.out))
        return self

    def wait(self, seconds, partitions=None, expire_after_ms=None):
        """Let time pass, during which `partitions` have no backlog."""
        for _ in range(int(2 * seconds)):
            self.now_ms += 500
            for partition in partitions or range(self.partition_count):
                report = InputProgress(
                    self._admit(), partition, self.partition_count, expire_after_ms
                )
                watermark_ms = advance_watermark(self._progress, report)
                self._collect(self.stage.handle_progress(report, watermark_ms))
        return self

    def restart(self):
        state, self.stage = self.stage.serialize_state(), self._create_stage()
        self.stage.restore_state(state)
        return self

    def finish(self, flush=True):
        self._collect(self.stage.finish(flush=flush))
        return self

    def get_frame(self, model="default"):
        rows = self.rows[model]
        return pd.DataFrame([row for _, _, row in rows], [time for time, _, _ in rows])

    def get_rejections(self):
        return [(row.offset, row.error_code) for row in self.out.rejected_rows]

    def assert_rows(self, expected, model="default"):
        frame = self.get_frame(model)
        assert frame.index.tolist() == expected.index.tolist()
        np.testing.assert_allclose(frame[expected.columns], expected, rtol=1e-12)
        assert set(frame.columns) == set(expected.columns)

    def _admit(self):
        return Router(self.settings, self.partition_count).create_admission(self.now_ms)

    def _collect(self, batches):
        for rows in batches:
            for index in range(len(rows)):
                schema, values = rows.get_row(index)
                row = dict(zip(schema, values.tolist(), strict=True))
                model = rows.models[rows.model_codes[index]]
                self.rows[model].append(
                    (int(rows.times_ms[index]), rows.get_row_id(index)[:2], row)
                )
