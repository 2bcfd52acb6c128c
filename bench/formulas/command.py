"""The command line that the benchmarks of this folder share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

Selection = TypeVar("Selection")


def make_parser(description: str | None, folder: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--arch", default="native", help="for nvcc")
    parser.add_argument("--folder", type=Path, default=folder, help="for sources and libraries")
    parser.add_argument("--step", choices=["build", "run"], help="only one, as when another machine has the GPU")
    parser.add_argument("--json", type=Path)
    return parser


def build_and_run(
    args: argparse.Namespace,
    select: Callable[[argparse.Namespace], Selection],
    build: Callable[[argparse.Namespace, Selection], None],
    run: Callable[[argparse.Namespace, Selection], bool],
) -> None:
    """`run` returns whether all results were right."""
    args.folder.mkdir(parents=True, exist_ok=True)
    selection = select(args)
    if args.step != "run":
        build(args, selection)
    if args.step != "build" and not run(args, selection):
        sys.exit("Some of tensorkit's results were wrong.")
