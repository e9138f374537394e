"""Consumers of the output messages: the terminal view, the dashboard and the HTML report."""
