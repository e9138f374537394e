"""The dashboard in Chromium, reading from the real broker."""

import re
import shlex
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.monitor.output_topics import INJECTION_STRINGS, make_alert, make_components, make_score
from tests.monitor.plots import get_dot_positions
from tests.processes import BackgroundProcess, run_cli

expect.set_options(timeout=30_000)


@contextmanager
def run_dashboard(output_topics, *flags):
    with BackgroundProcess(
        "dashboard", *output_topics.flags, "--http", "127.0.0.1:0", *flags
    ) as server:
        server.wait_for_log("http://")
        server.url = re.search(r"http://\S+", server.log())[0]
        yield server


def test_page_shows_waiting_live_alarm_and_disconnected_states(output_topics, page):
    with run_dashboard(output_topics) as server:
        page.goto(server.url)
        expect(page.locator("#notice")).to_contain_text(f"No topic {output_topics.names.scores}")
        expect(page.locator("#status")).to_have_text("Waiting")

        output_topics.create_topics().produce_components(make_components())
        # With variances 4 and 2 and a T² limit of 9, this is at twice the ellipse radius.
        spike = make_score(scores=[12, 0], t2=36, outlier=True)
        output_topics.produce_scores([*[make_score()] * 4000, spike, *[make_score()] * 4000])
        output_topics.produce_dead_letters("width", "3 values, not 2", [b"[1,2,3]"] * 2)
        expect(page.locator("#metrics")).to_contain_text("1 of 8,001 rows")
        expect(page.locator("#status")).to_have_text("Live")
        expect(page.locator("#scree .value")).to_have_text(["50.0%", "25.0%"])
        expect(page.locator("#cumulative .value")).to_have_text("75.0%")
        expect(page.locator("#loadings .label")).to_have_text(["temp", "flow", "level"])
        expect(page.locator("#dead-letters")).to_contain_text("width23 values, not 2")
        assert (
            len(get_dot_positions(page, "#t2 .outlier")),
            len(get_dot_positions(page, "#spe .outlier")),
        ) == (1, 0)
        ((x, y),) = get_dot_positions(page, "#scatter .outlier")
        left, top, width, height = page.eval_on_selector(
            "#scatter .limit", "e => ['x', 'y', 'width', 'height'].map(key => e.getBBox()[key])"
        )
        assert (x, y) == pytest.approx((left + 1.5 * width, top + height / 2), abs=0.3)

        output_topics.produce_alerts(
            make_alert(features=["level"], offset=1), make_alert("cleared"), make_alert()
        )
        expect(page.locator("#alarms time")).to_contain_text(["Open since", "Cleared"])
        expect(page.locator("#alarm-features tbody tr").first.locator("td")).to_have_text(
            ["flow", "12.5", "3.25", "75%"]
        )
        page.locator("#alarms a").last.click()
        expect(page.locator("#alarm-features tbody .label")).to_have_text(["level"])
        output_topics.produce_alerts(make_alert("cleared"), make_alert(offset=99))
        expect(page.locator("#alarms a")).to_have_count(3)
        expect(page.locator("#alarms [aria-current=true] strong")).to_have_text("level")

        kinds = ["fault", "drift", "stuck", "missing", "silent"] * 12
        output_topics.produce_alerts(
            *(make_alert("cleared", id=f"a{i}", kind=kind) for i, kind in enumerate(kinds))
        )
        expect(page.locator("#alarms-pager")).to_contain_text("1–8 of 63")
        page.select_option("#alarm-kind", "stuck")
        expect(page.locator("#alarms-pager")).to_contain_text("1–8 of 12")
        page.click("#alarms-pager [aria-label='Next page']")
        expect(page.locator("#alarms .pill")).to_have_text(["Stuck"] * 4)

        assert server.terminate() == 0
        expect(page.locator("#status")).to_have_text("Disconnected")
        expect(page.locator("#scree .column")).to_have_count(2)


def test_injection_strings_are_rendered_as_text(output_topics, page):
    names = [name for name in INJECTION_STRINGS if len(name) < 100]
    output_topics.create_topics().produce_components(
        *(make_components(name, INJECTION_STRINGS) for name in names)
    )
    output_topics.produce_alerts(make_alert(model=names[0], features=INJECTION_STRINGS))
    output_topics.produce_dead_letters(
        INJECTION_STRINGS[0], INJECTION_STRINGS[1], [INJECTION_STRINGS[0].encode() + b"\xff"]
    )
    with run_dashboard(output_topics) as server:
        page.goto(server.url)
        for panel in ("#loadings", "#alarm-features table"):
            expect(page.locator(f"{panel} .label")).to_have_count(len(INJECTION_STRINGS))
            assert page.locator(f"{panel} .label").all_text_contents()[:-1] == names
        expect(page.locator("#dead-letters")).to_contain_text(INJECTION_STRINGS[1])
        command = page.locator("#alarm-commands code").last.text_content()
        assert f"--id={names[0]}" in shlex.split(command)
        page.locator("#fleet a", has_text="</script>").click()
        expect(page.locator("#model-name")).to_have_text(INJECTION_STRINGS[1])
        assert page.locator("img").count() == 0 and page.locator("script").count() == 2
        assert page.evaluate("[window.injected, document.body.scrollWidth <= innerWidth]") == [
            None,
            True,
        ]


def test_search_and_selection_with_ten_thousand_models(output_topics, page):
    output_topics.create_topics(alerts=False)
    output_topics.produce_scores(
        [make_score(f"pump-{i}", outlier=i == 4321) for i in range(10_000)]
    )
    output_topics.produce_scores(
        [make_score("single", scores=[1.5]), make_score("young", outlier=None)]
    )
    output_topics.produce_components(
        make_components("pump-7777", alarm=True),
        make_components("single", ["only"], k=1, limits={"t2": 6.6, "spe": None}),
        make_components("young", limits=None),
        make_components("pump-1", components=[], explained_variance_ratio=[], limits=None),
        make_components("wide", [f"dim{i}" for i in range(4096)], k=16),
    )

    def select_model(model):
        page.fill("#search", model)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{server.url}#model={model}")

    with run_dashboard(output_topics) as server:
        page.goto(server.url)
        expect(page.locator("#status")).to_have_text("Live")
        expect(page.locator("#model-name")).to_have_text("pump-7777")
        expect(page.locator("#fleet-pager")).to_contain_text("1–8 of 10,003")
        expect(page.locator("#fleet tbody tr").first).to_contain_text("pump-7777Fault")
        page.locator("#fleet th button", has_text="Model").click()
        page.locator("#fleet th button", has_text="Model ▾").click()
        expect(page.locator("#fleet a").first).to_have_text("young")
        select_model("single")
        expect(page.locator("#scatter-note")).to_have_text("PC1, with T² limit")
        expect(page.locator("#spe-key")).to_contain_text("no limit")
        select_model("young")
        expect(page.locator("#metrics")).to_contain_text("learning the baseline")
        expect(page.locator(".plot .limit")).to_have_count(0)
        select_model("pump-1")
        expect(page.locator("#scatter-note")).to_have_text("coordinate 2 by 1")
        expect(page.locator("#loadings")).to_be_hidden()
        select_model("wide")
        expect(page.locator("#loadings-note")).to_have_text("the strongest 24 of 4,096 features")
        page.goto(f"{server.url}#model=absent")
        expect(page.locator("#notice")).to_have_text('No messages from model "absent" yet.')


def test_server_validates_host_sets_csp_and_reports_port_in_use(output_topics):
    def send_request(path, host):
        connection = HTTPConnection(address)
        connection.request("GET", path, headers={"Host": host})
        return connection.getresponse()

    with run_dashboard(output_topics, "--allowed-host", "pca.example") as server:
        address = urlsplit(server.url).netloc
        for host in (address, "localhost:1234", "[::1]:80", "pca.example:8050"):
            assert send_request("/healthz", host).status == 200
        for host in ("rebound.example", "127.0.0.1.example", "localhost.example:80", "a:b:c"):
            assert send_request("/view", host).status in (400, 403)
        policy = send_request("/", address).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy

        result = run_cli("dashboard", *output_topics.flags, "--http", address)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert "choose another --http" in result.stderr
