"""An operator's session in Chromium, with a real worker on the secured broker."""

import json
import re
from datetime import datetime
from itertools import islice
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from stream_pca.demo.plant import SENSOR_NAMES, Plant
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from tests.kafka_client import create_topic, produce, wait_for
from tests.monitor.plots import get_dot_positions
from tests.processes import BackgroundProcess, run_cli

expect.set_options(timeout=60_000)

MINUTE_MS = 60_000
FAULT_ROW, GAP_ROW, ROW_COUNT = 700, 300, 800
LONG_NAME = "site-north/hall-2/line-14/reactor-with-a-long-name"
PASSWORD = "pass:wörd"


def build_messages(plant, end_ms, gap_ms=0):
    """One row a minute until `end_ms`, with a gap before `GAP_ROW`."""
    return [
        dict(
            zip(SENSOR_NAMES, row, strict=True),
            ts=end_ms - (ROW_COUNT - 1 - index) * MINUTE_MS - gap_ms * (index < GAP_ROW),
            crew="AB"[index // 50 % 2],
        )
        for index, row in enumerate(islice(plant.generate_rows(), ROW_COUNT))
    ]


def get_address_range(page):
    parameters = parse_qs(urlsplit(page.url).fragment)
    return [datetime.fromisoformat(parameters[key][0]).timestamp() * 1000 for key in ("from", "to")]


def test_operator_finds_the_cause_and_notices_a_dead_worker(secured, topic, browser, tmp_path):
    properties = secured.login() | {"bootstrap.servers": secured.address("LOGIN")}
    (tmp_path / "client").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
    flags = "--command-config", str(tmp_path / "client"), "-t", topic
    now_ms = get_time_ms() // 1000 * 1000
    faulty = build_messages(Plant(fault_at=FAULT_ROW), now_ms, gap_ms=360 * MINUTE_MS)
    stopped = build_messages(Plant(seed=1, fault_at=None), now_ms - 420 * MINUTE_MS)

    def send_messages(model, messages):
        produce(
            secured.open_address, topic, list(map(json.dumps, messages)), [model] * len(messages)
        )

    create_topic(secured.open_address, topic)
    send_messages(LONG_NAME, faulty)
    send_messages("stopped", stopped)
    worker_flags = [
        *("-k", 3, "--alerts", "--model-by", "key", "--time-field", "ts", "--pass-fields", "crew"),
        *("--unit-length", "--silent-after", "never", "--session-timeout", 2),
        *("--journal-partitions", 1),
    ]
    credentials = {"username": "anyone", "password": PASSWORD}
    with (
        BackgroundProcess("worker", *flags, *worker_flags) as worker,
        BackgroundProcess(
            "dashboard", *flags, "--http", "127.0.0.1:0", env={"STREAM_PCA_PASSWORD": PASSWORD}
        ) as server,
        browser.new_context(
            http_credentials=credentials,
            viewport={"width": 1400, "height": 1100},
            timezone_id="UTC",
        ) as desktop,
        browser.new_context(
            http_credentials=credentials,
            viewport={"width": 360, "height": 740},
            is_mobile=True,
            has_touch=True,
        ) as phone,
    ):
        server.wait_for_log("http://")
        url = re.search(r"http://\S+", server.log())[0]
        for path in ("", "view", "alarm"):
            with pytest.raises(HTTPError, match="401"):
                urlopen(url + path)
        assert urlopen(f"{url}healthz").status == 200
        wait_for(secured.open_address, f"{topic}.pca.scores", 2 * ROW_COUNT, timeout=180)
        errors = []
        for context in (desktop, phone):
            context.on("weberror", lambda error: errors.append(error.error))

        page = desktop.new_page()
        page.goto(f"{url}#model=stopped")
        expect(page.locator("#fleet .pill")).to_have_text(["Fault", "Stale"])
        expect(page.locator("#notice")).to_contain_text("(7 h ago)")
        expect(page.locator("#status")).to_have_text("Stale")

        page.locator("#fleet a").first.click()
        expect(page.locator("#status")).to_have_text("Live")
        expect(page.locator("#anomaly")).to_contain_text("no rows for 6 h")
        assert page.locator("#t2 .mean").get_attribute("d").count("M") == 2
        expect(page.locator("#scatter-legend li")).to_have_text(["A", "B"])
        expect(page.locator("#scatter-note")).to_contain_text("unit length")
        expect(page.locator("#scatter .limit")).to_have_count(0)
        expect(page.locator("#scree .column:not(.discarded)")).to_have_count(3)
        expect(page.locator("#scree .discarded").first).to_be_attached()

        page.locator("#alarms a").first.click()
        expect(page).to_have_url(re.compile("from=.*alarm="))
        start, end = get_address_range(page)
        assert faulty[GAP_ROW]["ts"] < start < faulty[FAULT_ROW]["ts"] < end
        expect(page.locator("#alarm-features h3 .label")).to_have_text("coolant_flow_m3h")
        expect(page.locator("#alarm-features svg")).to_contain_text("first bad row")
        marker = page.locator("#alarm-features .start").bounding_box()
        page.mouse.move(marker["x"] + marker["width"] / 2, marker["y"] + 50)
        expect(page.locator("#tooltip")).to_contain_text("First bad row")
        observed = float(re.search(r"Observed ([\d.]+)", page.inner_text("#tooltip"))[1])
        first_rows = faulty[FAULT_ROW : FAULT_ROW + 4]
        assert observed in [pytest.approx(row["coolant_flow_m3h"], abs=1e-3) for row in first_rows]

        expect(page.locator("#metrics")).to_contain_text(
            f"of {(now_ms - start) // MINUTE_MS + 1:.0f} rows"
        )
        alarm_url, box = page.url, page.locator("#anomaly").bounding_box()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 60)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 60, steps=3)
        page.mouse.up()
        expect(page).not_to_have_url(alarm_url)
        zoomed_start, zoomed_end = get_address_range(page)
        assert start < zoomed_start < zoomed_end < end

        _, *words = page.locator("#alarm-commands code").first.text_content().split()[:4]
        assert run_cli(*words, *flags, "--user", "night").returncode == 0
        expect(page.locator("#alarm-summary")).to_contain_text("Acknowledged by night")
        expect(page.locator("#fleet .pill")).to_have_text(["Fault", "Acked", "Stale"])
        page.select_option("#alarm-state", "unacknowledged")
        expect(page.locator("#alarms")).to_have_text("None")
        page.close()

        page = phone.new_page()
        page.goto(url)
        expect(page.locator("#alarms strong")).to_have_text("coolant_flow_m3h")
        assert page.evaluate("document.body.scrollWidth") <= 360
        assert page.locator("#alarms").bounding_box()["y"] < 500
        for selector in ("#alarms strong .label", "#fleet td:last-child .label"):
            assert page.eval_on_selector(selector, "e => e.scrollWidth <= e.clientWidth")
        row = page.locator("#fleet tbody tr").last
        for event in ("pointerdown", "pointercancel"):  # the events of a swipe
            row.dispatch_event(event)
        assert page.url == url
        x, y = get_dot_positions(page, "#anomaly .outlier")[-1]
        page.tap("#anomaly", position={"x": x, "y": y})
        expect(page.locator("#tooltip")).to_be_visible()
        expect(page.locator("#tooltip")).to_contain_text(re.compile(r"Partition 0, offset 7\d\d"))

        worker.kill()
        send_messages(LONG_NAME, faulty[-1:])
        expect(page.locator("#status")).to_have_text("Stalled")
        expect(page.locator("#notice")).to_contain_text("Nothing has been scored since")
    assert not errors and PASSWORD not in server.log()
