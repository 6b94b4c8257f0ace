"""Run every notebook from the top, and fail on an error or a warning.

python notebooks/run.py [--save]

`--save` stores the new outputs in the notebooks.
"""

import argparse
import os
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def run(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:
        resources = {"metadata": {"path": scratch}}
        NotebookClient(notebook, timeout=300, record_timing=False, resources=resources).execute()
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr" and "Warning" in output.text:
                raise SystemExit(f"{path.name} warns:\n{output.text}")
    return notebook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    os.environ.pop("MPLBACKEND", None)  # the kernel's own draws the plots inline
    paths = Path(__file__).parent.glob("*.ipynb")
    for path in sorted(paths, key=lambda path: int(path.name.partition("_")[0])):
        notebook = run(path)
        if options.save:
            nbformat.write(notebook, path)
        print(f"{path.name} runs.", flush=True)


if __name__ == "__main__":
    main()
