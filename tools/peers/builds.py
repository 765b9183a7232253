#!/usr/bin/env python3
"""Times the library's untuned kernels as several builds of Inlay compile them, and prints a table.

The builds take turns in one process. The exit status is 1 if their results differ by more than
rounding. It needs a Hopper GPU and a CUDA build of PyTorch.
"""

import argparse
import contextlib
import statistics
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from graph_timing import medians_by_turns
from inlay_c import Inlay
from library_cases import ATTENTION, DENSE, ROWS, Problem

TOLERANCE = 0.01


def measure(builds: Sequence[Inlay], problem: Problem, bundles: Sequence[bytes]) -> list[float]:
    sets = problem.rotation()
    with contextlib.ExitStack() as loaded:
        rotations, results = [], []
        for inlay, code in zip(builds, bundles, strict=True):
            kernel = loaded.enter_context(inlay.instance(code, problem.kernel))
            rotations.append([partial(kernel, *operands) for operands in sets])
            sets[0][-1].fill_(torch.nan)
            rotations[-1][0]()
            results.append(sets[0][-1].float())
        if not all((each - results[0]).norm() < TOLERANCE * results[0].norm() for each in results):
            raise SystemExit(f"The builds disagree on {problem}.")
        return medians_by_turns(rotations, rounds=11)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, nargs="+", help="other builds' inlay commands")
    parser.add_argument("inlay", type=Path, help="this build's, such as build/bin/inlay")
    arguments = parser.parse_args()
    builds = [Inlay(command) for command in [*arguments.earlier, arguments.inlay]]
    problems = [*DENSE, *ATTENTION, *ROWS]
    with ThreadPoolExecutor() as pool:
        bundles = [
            [pool.submit(each.bundle, p.kernel, [*p.words, "--untuned"]) for each in builds]
            for p in problems
        ]
    print(f"{torch.cuda.get_device_name()}.\n")
    print("| Problem | Time, us |" + "".join(f" Against {each} |" for each in arguments.earlier))
    print("|---" * (len(builds) + 1) + "|")
    ratios: defaultdict[tuple[str, Path], list[float]] = defaultdict(list)
    for problem, own in zip(problems, bundles, strict=True):
        *earlier, now = measure(builds, problem, [each.result() for each in own])
        print(f"| {problem} | {now:.1f} |" + "".join(f" {now / us:.3f}x |" for us in earlier))
        for command, us in zip(arguments.earlier, earlier, strict=True):
            ratios[problem.kernel, command].append(now / us)
    print()
    for (kernel, command), own_ratios in ratios.items():
        mean, worst = statistics.geometric_mean(own_ratios), max(own_ratios)
        print(f"{kernel} takes {mean:.3f}x the time of {command}, and at worst {worst:.3f}x.")


if __name__ == "__main__":
    main()
