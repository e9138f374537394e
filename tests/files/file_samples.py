"""A small table, and helpers that save it and read it back."""

import numpy as np

from stream_pca.decoding.options import InputOptions
from stream_pca.files.arrow import to_list
from stream_pca.files.columns import ColumnSelection
from stream_pca.files.input_file import open_input_file
from stream_pca.files.options import FileOptions
from stream_pca.files.reader import open_table

NAMES = ("temp", "flow", "level", "power")
X = (np.random.default_rng(0).normal(size=(40, 4)) * [1, 2, 3, 900] + [0, 20, 99, 3000]).round(2)


def format_csv(rows=X, names=NAMES, delimiter=",", number=repr):
    lines = [delimiter.join(map(number, row)) for row in np.asarray(rows).tolist()]
    return "\n".join([delimiter.join(names)] * bool(names) + lines) + "\n"


def prepend_column(text, cells, delimiter=","):
    """The first of `cells` is the header's."""
    lines = zip(cells, text.splitlines(), strict=True)
    return "".join(f"{cell}{delimiter}{line}\n" for cell, line in lines)


def replace_line(text, line_number, line):
    lines = text.splitlines()
    lines[line_number - 1 : line_number] = [line]
    return "\n".join(lines) + "\n"


def save_file(directory, content, name="data.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class LoadedTable:
    """All rows of a file. `options` are fields of FileOptions or of InputOptions."""

    def __init__(self, path, labels=(), **options):
        input_options = {key: options.pop(key) for key in vars(InputOptions()) if key in options}
        selection = ColumnSelection(InputOptions(**input_options), {"--labels": labels})
        with open_input_file(str(path)) as source:
            table = open_table(source, FileOptions(**options), selection)
            self.columns = table.columns
            blocks = list(table.iter_blocks(self.columns.passthrough_labels))
        self.features = self.columns.features
        self.values = np.vstack([block.values for block in blocks])
        self.line_numbers = [number for block in blocks for number in block.line_numbers]
        self.labels = {
            name: [cell for block in blocks for cell in to_list(block.labels[name])]
            for name in self.columns.passthrough_labels
        }
