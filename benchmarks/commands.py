"""Time every command and its Python call: python benchmarks/commands.py SOURCE [--interface cli].

The Python call is timed in a fresh interpreter, imports included. `run` and `locate` use the
default probe on one variant. `evaluate` scores an untrained checkpoint of a small network.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import timm
from safetensors.torch import save_file
from timing import SCRIPTS_DIRECTORY, measure_command

MODEL = "test_resnet"
PROBE = "--recipe probe --variants fixed-90"
BUILD = "pneumoprep build {source} {study}", "pneumoprep.build('{source}', '{study}')"
STEPS = [
    ("pneumoprep build {source} {study} --dry-run", "pneumoprep.dry_run('{source}')"),
    BUILD,
    BUILD,
    ("pneumocatalog verify {study}", "catalog.verify('{study}')"),
    ("pneumocatalog audit {study}", "catalog.audit('{study}')"),
    ("pneumocatalog show {study} -o {study}.png", "catalog.show('{study}', '{study}.png')"),
    ("pneumocatalog report {study} -o {study}.html", "catalog.report('{study}', '{study}.html')"),
    ("pneumotrain run {study} {runs} " + PROBE, "run_probe('{runs}')"),
    ("pneumotrain run {study} {runs}-b --balance view " + PROBE, "run_probe('{runs}-b', 'view')"),
    ("pneumotrain table {runs}", "pneumotrain.table('{runs}')"),
    ("pneumotrain compare {runs} {runs}-b", "catalog.compare('{runs}', '{runs}-b')"),
    ("pneumotrain locate {study} {runs}", "pneumotrain.locate('{study}', '{runs}')"),
    (
        "pneumotrain evaluate {study} {runs}-e --model {model} --weights {weights} "
        "--variants fixed-90",
        "pneumotrain.evaluate('{study}', '{runs}-e', '{model}', weights='{weights}', "
        "variants=['fixed-90'])",
    ),
    (
        "pneumocatalog report {study} --runs {runs} -o {study}.html",
        "catalog.report('{study}', '{study}.html', '{runs}')",
    ),
    (
        "pneumocatalog export {study} --runs {runs} -o {study}-export",
        "catalog.export('{study}', '{study}-export', runs='{runs}')",
    ),
    ("pneumoprep add {study} --variants chest", "pneumoprep.add('{study}', ['chest'])"),
    ("pneumoprep add {study} --variants without-roi", "pneumoprep.add('{study}', ['without-roi'])"),
]
PREAMBLE = """
import catalog, pneumoprep, pneumotrain

def run_probe(runs, balance=None):
    recipe = pneumotrain.Recipe('probe', balance=balance)
    pneumotrain.run('{study}', runs, recipe, variants=['fixed-90'])
"""


def time_steps(source, interface, directory):
    values = {name: directory / name for name in ("study", "runs")}
    values.update(source=source, model=MODEL, weights=directory / "tiny.safetensors")
    save_file(timm.create_model(MODEL, num_classes=2).state_dict(), values["weights"])
    for command_line, call in STEPS:
        if interface == "python":
            name, command = call, (sys.executable, "-c", (PREAMBLE + call).format(**values))
        else:
            program, *arguments = (part.format(**values) for part in command_line.split())
            name, command = command_line, (SCRIPTS_DIRECTORY / program, *arguments)
        # `audit` exits with 3 for mask leakage.
        print(f"{name[:54]:<55}{measure_command(*command, statuses=(0, 3))}", flush=True)
    print(f"The report holds {(directory / 'study.html').stat().st_size / 1e6:.1f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--interface", choices=["cli", "python"], help="default: both")
    arguments = parser.parse_args()
    for interface in [arguments.interface] if arguments.interface else ["cli", "python"]:
        with tempfile.TemporaryDirectory() as directory:
            time_steps(arguments.source.absolute(), interface, Path(directory))


if __name__ == "__main__":
    main()
