"""A daemon is killed at random while its threads retry, and each id still has one effect and one answer."""

from __future__ import annotations

import random
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import counterfoil
import pytest
from conftest import BINDINGS, Compile, run, tool

KILLS = 200


def kill_at_random(command: list[object], first: int, chance: random.Random) -> str:
    """Returns what the daemon has printed. One in five is killed as it starts, opens the store or recovers."""
    with subprocess.Popen(list(map(str, [*command, first, 10**9])), stdout=subprocess.PIPE, text=True) as daemon:
        assert daemon.stdout
        is_early = chance.random() < 0.2
        printed, awaited = [], f"answer {first + chance.randrange(60)} "
        for line in () if is_early else daemon.stdout:
            printed.append(line)
            if line.startswith(awaited):
                break
        time.sleep(chance.random() * (0.002 if not is_early else 0.08 if command[0] == sys.executable else 0.01))
        daemon.kill()
        printed.append(daemon.stdout.read())
    assert daemon.returncode == -signal.SIGKILL
    return "".join(printed)


@pytest.mark.parametrize("language", ["c", "python"])
def test_each_id_has_one_effect_and_one_answer(language: str, compile_c: Compile, tmp_path: Path) -> None:
    store, work, chance = tmp_path / "shop.db", tmp_path / "work", random.Random(1)
    daemon = [compile_c("tests/daemon.c")] if language == "c" else [sys.executable, BINDINGS / "tests/daemon.py"]
    seen: dict[str, dict[int, set[str]]] = {"answer": defaultdict(set), "effect": defaultdict(set)}

    def note(printed: str) -> None:
        for sort, key, what in map(str.split, printed.splitlines()):
            seen[sort][int(key)].add(what)

    for _ in range(KILLS):
        first = max(0, len(seen["answer"]) - 20)
        note(kill_at_random([*daemon, store, work], first, chance))
    # The last run retries every key, and goes on to new ones.
    count = len(seen["answer"]) + 100
    note(run(*daemon, store, work, 0, count))

    keys = list(range(count))
    assert count > 5 * KILLS
    for by_key in seen.values():
        assert sorted(by_key) == keys
        assert {len(different) for different in by_key.values()} == {1}
    assert sorted(int(*answers) for answers in seen["answer"].values()) == [key + 1 for key in keys]
    assert len(set().union(*seen["effect"].values())) == count
    assert sorted(map(int, work.read_text().split())) == keys[::8]
    with counterfoil.Store(store) as opened:
        assert dict(opened.snapshot().scan("counts")) == {"total": count, **dict.fromkeys(map(str, keys), 1)}
        assert (opened.claims(), opened.effect_count(), opened.health().concerns) == ([], 0, [])
    tool("verify", store)
    print(f"{language}: {KILLS} kills, {count} ids")
