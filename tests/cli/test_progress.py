import io
import sys

import pytest

from stream_pca.runtime.progress_bar import show_progress


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress("Reading [red]") as report:
        report(10, None)
        report(12_345, 0.5)
    shown = screen.getvalue()
    assert all(part in shown for part in ("[red]", "12,345 rows", "50%")) if terminal else not shown
