import json

import numpy as np
import pandas as pd
from click.testing import CliRunner
from playwright.sync_api import expect

from stream_pca.cli.main import main
from stream_pca.monitor.web.report import Report
from tests.monitor.output_topics import INJECTION_STRINGS, make_components
from tests.monitor.plots import get_dot_positions


def test_large_input_gives_small_report_that_retains_its_outlier(page, tmp_path):
    report, rng = Report(), np.random.default_rng(0)
    for chunk in range(20):
        scores = rng.standard_normal((10_000, 3))
        t2, spe, outlier = rng.random(10_000), rng.random(10_000), np.zeros(10_000)
        if chunk == 0:
            scores[:4], t2[:4], spe[:4], outlier[:500] = np.nan, np.nan, np.nan, -1
        if chunk == 13:
            spe[7], outlier[7] = 1e4, 1
        report.add_scores(scores, t2, spe, outlier)
    model = json.loads(make_components(features=INJECTION_STRINGS, k=3))
    model["components"] = np.array(model["components"])
    path = tmp_path / "report.html"
    report.write_html(
        path,
        INJECTION_STRINGS[1],
        model,
        {"some": [0.5, 0.3], INJECTION_STRINGS[0]: np.array([0.9])},
    )

    assert path.stat().st_size < 300_000
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(INJECTION_STRINGS[1])
    expect(page.locator("#metrics")).to_contain_text("1 of 199,500 rows")
    expect(page.locator("#legend li")).to_have_text(["all features", "some", INJECTION_STRINGS[0]])
    expect(page.locator("#cumulative .dots")).to_have_count(3)
    assert page.locator("#loadings .label").all_text_contents()[:-1] == INJECTION_STRINGS[:-1]
    assert len(get_dot_positions(page, "#spe .outlier")) == 1
    assert page.evaluate("window.injected") is None


def test_constant_data_gives_a_valid_report(page, tmp_path):
    report = Report()
    report.add_scores(np.zeros((3, 1)), np.zeros(3), np.zeros(3), np.full(3, -1))
    constant_model = make_components(
        features=["a"], k=1, limits=None, explained_variance_ratio=[0.0]
    )
    report.write_html(tmp_path / "report.html", "flat.csv", json.loads(constant_model), {})
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#spe")).to_have_text("Zero for every row")
    expect(page.locator("#scree .value")).to_have_text("0.0%")


def test_limit_of_correlated_scores_is_a_rotated_ellipse(page, tmp_path):
    covariance = np.array([[4, 2.0], [2.0, 2]])
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    on_the_limit = 3 * np.c_[np.cos(angles), np.sin(angles)] @ np.linalg.cholesky(covariance).T
    report = Report()
    report.add_scores(
        np.r_[0.95 * on_the_limit, 1.05 * on_the_limit], *np.ones((2, 24)), np.zeros(24)
    )
    model = json.loads(make_components(score_covariance=covariance.tolist()))
    report.write_html(tmp_path / "report.html", "stable.csv", model, {})
    page.goto((tmp_path / "report.html").as_uri())
    inside = page.eval_on_selector(
        "#scatter .limit",
        "(ellipse, points) => points.map(([x, y]) => ellipse.isPointInFill({x, y}))",
        get_dot_positions(page, "#scatter .sample"),
    )
    assert inside == [True] * 12 + [False] * 12


def test_fit_report_names_times_rows_features_alarms_and_options(page, tmp_path):
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((3000, 1)) + 0.1 * rng.standard_normal((3000, 5))
    steps[2344, 3] += 9
    steps[2500:2540, 1] += 1.5
    table = pd.DataFrame(steps.cumsum(axis=0), columns=list("abcde"))
    table.insert(0, "date", pd.date_range("2000-01-01", periods=3000))
    table["crew"] = ["red", "blue", "green"] * 1000
    table.to_csv(tmp_path / "input.csv", index=False)
    flags = (
        "--difference",
        "-k",
        "1",
        "--time-field",
        "date",
        "--report",
        str(tmp_path / "out.html"),
    )
    result = CliRunner().invoke(main, ["fit", str(tmp_path / "input.csv"), *flags])
    assert result.exit_code == 0, result.output

    page.goto((tmp_path / "out.html").as_uri())
    date = f"{table.date[2344]:%Y-%m-%d}"
    time, row, _, features = (
        page.locator("#outliers tbody tr").first.locator("td").all_text_contents()
    )
    assert (time, row, features[:2]) == (date, "2,345 (line 2,346)", "d ")
    x, y = min(get_dot_positions(page, "#anomaly .outlier"), key=lambda point: point[1])
    page.hover("#anomaly", position={"x": x, "y": y})
    expect(page.locator("#tooltip")).to_contain_text(f"{date}Row 2,345 (line 2,346)")
    expect(page.locator("#anomaly")).to_contain_text("2004")
    expect(page.locator("#report-alarms strong")).to_have_text(["b"])
    expect(page.locator("#report-alarms time")).to_contain_text(f"{table.date[2500]:%Y-%m-%d} to")
    expect(page.locator("#scatter-legend li")).to_have_text(["blue", "green", "red"])
    options = page.locator("#options dt").all_text_contents()
    assert set(options) == {"--difference", "--n-components", "--time-field"}
