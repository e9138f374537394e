"""The dashboard and the report draw a manifold model's embedding, in colours."""

import json

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from benchmarks.manifold_data import make_shape
from tests.monitor.plots import get_dot_positions
from tests.monitor.test_dashboard import run_dashboard
from tests.pipelines import PipelineFixture
from tests.processes import run_cli

ROWS, POSITIONS = make_shape("swiss roll", 1500, 0)
TABLE = pd.DataFrame(ROWS, columns=list("xyz"))
TABLE["band"] = np.array(["inner", "middle", "outer"])[np.digitize(POSITIONS, [8, 11])]


def assert_embedding_is_drawn(page):
    expect(page.locator("#scatter-note")).to_have_text("coordinate 2 by 1")
    expect(page.locator("#scatter-legend li")).to_have_text(["inner", "middle", "outer"])
    inner, middle, outer = (
        np.median(get_dot_positions(page, f"#scatter .series-{index}"), axis=0)[0]
        for index in range(3)
    )
    assert min(inner, outer) < middle < max(inner, outer)


def test_report_colours_the_embedding_by_a_label_column(page, tmp_path):
    rows, report = tmp_path / "rows.csv", tmp_path / "report.html"
    TABLE.to_csv(rows, index=False)
    result = run_cli("fit", rows, "--manifold", "isomap", "--report", report)
    assert result.returncode == 0, result.stderr
    page.goto(report.as_uri())
    assert_embedding_is_drawn(page)


def test_dashboard_colours_the_embedding_by_a_passed_field(output_topics, bootstrap, topic, page):
    pipeline = PipelineFixture(bootstrap, topic)
    pipeline.produce(list(map(json.dumps, TABLE.to_dict("records"))))
    with run_dashboard(output_topics) as server:
        page.goto(server.url)
        expect(page.locator("#status")).to_have_text("Waiting")
        pipeline.run_command("replay", "--manifold", "isomap", "--pass-fields", "band")
        assert_embedding_is_drawn(page)
