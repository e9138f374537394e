"""Validation of the Host header. All connections are to loopback."""

import asyncio
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

from stream_pca.cli.commands.dashboard import command
from stream_pca.kafka.client.connection import Connection
from stream_pca.kafka.pipeline.names import TopicNames
from stream_pca.monitor.state.pipeline_monitor import PipelineMonitor
from stream_pca.monitor.web import dashboard
from stream_pca.monitor.web.hosts import is_host_allowed, parse_hostname
from stream_pca.runtime.http_server import serve_http

ALLOWED_HOSTS = {"pca.example", parse_hostname("Bücher.example.:8050")}


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.:8050", "app.localhost", "127.0.0.1:1", "192.0.2.7", "[::1]:80"),
        *("pca.example", "PCA.example.:443", "xn--bcher-kva.example"),
    ],
)
def test_localhost_ip_addresses_and_listed_names_are_allowed(host):
    assert is_host_allowed(host, ALLOWED_HOSTS)


@pytest.mark.parametrize(
    "host",
    [
        *("", "other.example", "127.0.0.1.example", "localhost.example:80", "notlocalhost"),
        *("sub.pca.example", "pca.example.test", "a:b:c", "other.example@localhost", "[::1"),
        *("other.example/.localhost", "localhost\n", "a" * 5000),
    ],
    ids=lambda host: host[:30],
)
def test_other_hosts_are_rejected(host):
    assert not is_host_allowed(host, ALLOWED_HOSTS)


@pytest.mark.parametrize(
    "bind_address", ["127.0.0.1", "0.0.0.0", "::", "192.0.2.7", "bind.example"]
)
def test_host_is_validated_on_every_path_for_every_bind_address(bind_address, monkeypatch):
    # Listen on loopback whatever `bind_address` is, so that the test exposes no port.
    monkeypatch.setattr(
        dashboard, "serve_http", lambda app, _, port: serve_http(app, "127.0.0.1", port)
    )
    monitor = PipelineMonitor(Connection.parse("127.0.0.1:1"), TopicNames("secret"))

    def send_request(port, path, host):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path, headers={"Host": host, "X-Forwarded-Host": "localhost"})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def check_responses(url):
        url_authority, port = re.fullmatch(r"http://(.+:(\d+))/", url).groups()
        for path in ("/", "/view", "/healthz"):
            for host in (url_authority, "localhost:8050", "pca.example"):
                assert send_request(int(port), path, host)[0] == 200
            status, body = send_request(int(port), path, "other.example:8050")
            assert status == 403 and "--allowed-host" in body and "secret" not in body

    async def run_server():
        async with dashboard.serve_dashboard(monitor, bind_address, 0, ALLOWED_HOSTS) as url:
            await asyncio.to_thread(check_responses, url)

    asyncio.run(run_server())


def test_allowed_hosts_come_from_flags_environment_or_config(tmp_path, monkeypatch):
    def parse_allowed_hosts(*arguments):
        return command.make_context("dashboard", list(arguments)).params["allowed_hosts"]

    expected = ("a.example", "b.example")
    flags = "--allowed-host", "A.example:80", "--allowed-host", "b.example"
    assert parse_allowed_hosts(*flags) == expected
    config_path = tmp_path / "config.toml"
    config_path.write_text('allowed_host = ["a.example", "b.example"]')
    assert parse_allowed_hosts("--config", str(config_path)) == expected
    monkeypatch.setenv("STREAM_PCA_ALLOWED_HOST", "a.example, b.example")
    assert parse_allowed_hosts() == expected


@pytest.mark.parametrize("name", ["*", "*.example", "https://pca.example/"])
def test_invalid_allowed_host_is_a_usage_error(name):
    result = CliRunner().invoke(command, ["--allowed-host", name])
    assert result.exit_code == 2 and f"{name!r} is not a host name" in result.output
