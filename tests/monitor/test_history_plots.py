import numpy as np
import pandas as pd
from click.testing import CliRunner
from playwright.sync_api import expect

from stream_pca.cli.main import main
from tests.batch_pca import make_correlated_rows
from tests.monitor.output_topics import INJECTION_STRINGS


def test_report_plots_variance_ratios_and_loadings_over_time(page, tmp_path):
    frame = pd.DataFrame(make_correlated_rows(400, 3), columns=["a", "b", INJECTION_STRINGS[0]])
    frame.loc[:100, "b"] = np.nan
    frame.assign(date=pd.date_range("2020", periods=400)).to_csv(tmp_path / "rows.csv", index=False)
    arguments = "-k", "2", "--time-field", "date", "--history-every", "7d", "--report"
    path = tmp_path / "report.html"
    result = CliRunner().invoke(main, ["fit", str(tmp_path / "rows.csv"), *arguments, str(path)])
    assert result.exit_code == 0, result.output
    page.goto(path.as_uri())
    expect(page.locator("svg.history")).to_have_count(3)
    curves = page.locator("svg.history .series")
    expect(curves).to_have_count(2 + 3 + 3)
    assert curves.first.get_attribute("d").count("L") > 50
    expect(page.locator("svg.history + .legend").last).to_contain_text(INJECTION_STRINGS[0])
