"""Helpers that read the SVG plots of a page."""

import re


def get_dot_positions(page, selector):
    """Return the (x, y) coordinates of the dots in the SVG path at `selector`."""
    path = page.locator(selector).get_attribute("d")
    return [(float(x), float(y)) for x, y in re.findall(r"M(\S+) ([\d.]+)h0", path)]
