"""Time `cosem-bench report` on made-up results with pictures and telemetry.

Run from the repository's root: python -m benchmarks.reporting
Targets, for 100 results of 10,000 frames: under 10 s, and a page under 10 MB. One result: under 1 s.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.report.results import whole_result

_REPEATS = 3


def write_results(folder: Path, count: int, frames: int) -> None:
    for number in range(count):
        cost = 1 + number * 37 % 50
        result = whole_result(
            f"engine-{number}.plan",
            5.0 + cost,
            0.1 + 0.1 / cost + 0.002 * (number % 7),
            frames=frames,
            seed=number,
            board=f"Board {number % 4}",
        )
        result.write(folder / f"{number:04}.json")


def median_s(*arguments: object) -> float:
    """Of the whole command, Python's start included."""
    times_s = []
    for _ in range(_REPEATS):
        start_s = time.perf_counter()
        command = [sys.executable, "-m", "cosem_bench", "report", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True)
        times_s.append(time.perf_counter() - start_s)
    return statistics.median(times_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=100)
    parser.add_argument("--frames", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_results(folder, options.results, options.frames)
        page, what = folder / "page.html", f"{options.results} results of {options.frames:,} frames"
        print(f"One result, tables: {median_s(folder / '0000.json'):.2f} s")
        print(f"{what}, tables and verdict: {median_s(folder, '--max-p99-ms', 33):.2f} s")
        print(f"The same with the page: {median_s(folder, '--max-p99-ms', 33, '--html', page):.2f} s")
        print(f"The page: {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
