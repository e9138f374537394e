"""Runs benchmark suites and prints their results as Markdown tables."""

import platform
from importlib import import_module
from pkgutil import iter_modules

import click

import benchmarks.suites
from benchmarks.harness import SHAPES, Harness

SUITES = [module.name for module in iter_modules(benchmarks.suites.__path__)]
DEFAULT_SUITES = ("library", "worker")


@click.command(help=f"Run SUITES ({', '.join(SUITES)}). Default: {' and '.join(DEFAULT_SUITES)}.")
@click.argument("suites", nargs=-1, type=click.Choice(SUITES), metavar="[SUITES]...")
@click.option("-b", "--bootstrap-server", help="By default a local broker is started.")
@click.option("-d", "--width", "widths", type=int, multiple=True, help="Only these of 16, 64, 768.")
@click.option("--size", default=1.0, help="Multiply every row count or fault count by this.")
@click.option("--only", default="", help="Only the cases whose name matches this regex.")
@click.option("--other-python", help="Also measure the worker installed for this interpreter.")
def main(suites, bootstrap_server, widths, size, only, other_python):
    shapes = [(d, k) for d, k in SHAPES if not widths or d in widths]
    print(f"Python {platform.python_version()} on {platform.machine()}\n")
    with Harness(bootstrap_server, shapes, size, only, other_python) as harness:
        for suite in suites or DEFAULT_SUITES:
            import_module(f"benchmarks.suites.{suite}").run_suite(harness)


main()
