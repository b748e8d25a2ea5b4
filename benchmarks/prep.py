"""`pneumoprep build` beside its peers: python benchmarks/prep.py SOURCE [--peers script,floor].

SOURCE is a directory in RSNA's layout. Each program runs as a whole process, on the same cores.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from timing import SCRIPTS_DIRECTORY, measure_command


def warm_page_cache(source):
    for file in source.rglob("*.dcm") if source.is_dir() else [source]:
        with file.open("rb") as stream:
            while stream.read(2**24):
                pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--peers", default="floor,script,monai,dask")
    parser.add_argument("--zip", type=Path, help="the same data zipped, to time as well")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each program")
    parser.add_argument(
        "--peer-python", default=sys.executable, help="an interpreter that has the peers' libraries"
    )
    arguments = parser.parse_args()
    build = SCRIPTS_DIRECTORY / "pneumoprep", "build"
    commands = {"pneumoprep": (*build, arguments.source)}
    if arguments.zip:
        commands["from the zip"] = *build, arguments.zip
    peer_script = Path(__file__).with_name("prep_peers.py")
    for peer in filter(None, arguments.peers.split(",")):
        commands[peer] = arguments.peer_python, peer_script, peer, arguments.source

    seconds = {name: [] for name in commands}
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            warm_page_cache(Path(command[-1]))
            with tempfile.TemporaryDirectory() as directory:
                cost = measure_command(*command, Path(directory, "output"))
            seconds[name].append(cost.seconds)
            print(f"{name:<13}{cost}", flush=True)
    for name, durations in seconds.items():
        ratio = median(durations) / median(seconds["pneumoprep"])
        print(f"{name:<13}median {median(durations):6.1f} s, {ratio:5.2f} x pneumoprep's time")


if __name__ == "__main__":
    main()
