"""Measures one job in Rust, C and Python, and by hand on sqlite3. `.ci/bindings` builds them and runs this.

A sale has a random UUID for its key. It adds to the count of one of 1,000 items, and answers with that count. Each
program is given a store, a file of sales and the size of a batch, and prints its seconds and the sum of its answers.
"""

from __future__ import annotations

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from statistics import median, quantiles

# The name, the size of a batch and the number of sales.
WORKLOADS = [("One a commit", 1, 4_000), ("Batches of 64", 64, 64_000), ("Replays", 1, 50_000)]
COMPARED_WITH = {"C with JSON": "Rust", "C with bytes": "Rust", "Python": "By hand on sqlite3"}


def run(program: list[str], store: Path, sales: Path, size: int) -> tuple[float, int]:
    os.sync()
    seconds, total = subprocess.check_output([*program, store, sales, str(size)], text=True).split()
    return float(seconds), int(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rust", help="the program built from job.rs")
    parser.add_argument("c", help="the program built from job.c")
    parser.add_argument("--receipts", type=int, default=200_000, help="how many a store has at the start")
    parser.add_argument("--rounds", type=int, default=21)
    options, chance = parser.parse_args(), random.Random(1)
    python = [sys.executable, str(Path(__file__).with_name("job.py"))]
    programs = {
        "Rust": [options.rust],
        "C with bytes": [options.c, "bytes"],
        "C with JSON": [options.c, "json"],
        "By hand on sqlite3": [*python, "sqlite3"],
        "Python": [*python, "counterfoil"],
    }

    def new_sales(count: int) -> list[str]:
        return [
            f"{uuid.UUID(int=chance.getrandbits(128), version=4)} item-{chance.randrange(1000)}\n" for _ in range(count)
        ]

    # The stores are beside the programs, since the usual temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=Path(options.c).parent) as name:
        folder, earlier = Path(name), new_sales(options.receipts)
        sales, store = folder / "sales", folder / "store"
        sales.write_text("".join(earlier))
        for name, program in programs.items():
            run(program, folder / name, sales, 1024)

        rows = {name: [name] for name in programs}
        for workload, size, count in WORKLOADS:
            sales.write_text("".join(chance.choices(earlier, k=count) if workload == "Replays" else new_sales(count)))
            rates: dict[str, list[float]] = {name: [] for name in programs}
            totals = set()
            for _ in range(options.rounds):
                for name in chance.sample(list(programs), len(programs)):
                    shutil.copy(folder / name, store)
                    seconds, total = run(programs[name], store, sales, size)
                    rates[name].append(count / seconds / 1000)
                    totals.add(total)
                    store.unlink()
            if len(totals) != 1:
                sys.exit(f"the programs have given different answers: {totals}")
            for name, own in rates.items():
                cell = f"{median(own):.1f}"
                if name in COMPARED_WITH:
                    low, middle, high = quantiles(a / b for a, b in zip(own, rates[COMPARED_WITH[name]]))
                    cell += f", {middle:.2f} times ({low:.2f} to {high:.2f})"
                rows[name].append(cell)

    print("| Thousands a second |", " | ".join(workload[0] for workload in WORKLOADS), "|\n|---|---|---|---|")
    for cells in rows.values():
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
