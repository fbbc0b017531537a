"""Builds and runs the C tests and the C example."""

from __future__ import annotations

import re
from pathlib import Path

import counterfoil
import pytest
from conftest import BINDINGS, Compile, pkg_config, run, tool

SUITES = ["operations", "tables", "outside", "mistakes"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Rust's runtime keeps one handle of the main thread for good, through a pointer to its middle.
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"]


@pytest.mark.parametrize("suite", SUITES)
def test_under_address_sanitizer(suite: str, compile_c: Compile, tmp_path: Path) -> None:
    assert run(compile_c(f"c/tests/{suite}.c", *SANITIZERS), cwd=tmp_path).endswith(" passed\n")


@pytest.mark.parametrize("suite", SUITES)
def test_under_valgrind(suite: str, compile_c: Compile, tmp_path: Path) -> None:
    assert run(*VALGRIND, "--fair-sched=yes", compile_c(f"c/tests/{suite}.c"), cwd=tmp_path).endswith(" passed\n")


def test_threads_under_address_sanitizer(compile_c: Compile, tmp_path: Path) -> None:
    printed = run(compile_c("tests/daemon.c", *SANITIZERS), "shop.db", "work", 0, 200, cwd=tmp_path)
    assert (printed.count("answer"), printed.count("effect")) == (800, 200)


@pytest.mark.parametrize("static", [False, True])
def test_from_cpp(static: bool, compile_c: Compile, tmp_path: Path) -> None:
    program = compile_c("c/tests/from_cpp.cpp", static=static)
    assert run(program, cwd=tmp_path) == f"Counterfoil {pkg_config('--modversion')[0]}\n"
    assert ("libcounterfoil.so." in run("ldd", program)) != static


def test_the_example_replays_on_its_second_run(compile_c: Compile, tmp_path: Path) -> None:
    vending, store = compile_c("c/examples/vending.c"), tmp_path / "machine.db"
    first, second = run(vending, store), run(vending, store)
    sales = [line for line in first.splitlines() if line.startswith("payment")]
    assert sales == [
        'payment-1: sold {"slot":1,"left":4}',
        'payment-2: sold {"slot":2,"left":0}',
        'payment-3: sold {"slot":1,"left":3}',
        "payment-4: rejected sold-out",
    ]
    assert (first.count("motor:"), first.count("uplink:")) == (3, 3)
    assert second.splitlines() == [f"{sale} (replayed)" for sale in sales]
    assert "sold-out" in tool("get", store, "machine-7", "payment-4")


def test_the_program_in_the_docs_replays_too(compile_c: Compile, tmp_path: Path) -> None:
    source = tmp_path / "meter.c"
    source.write_text((BINDINGS.parent / "docs/c.md").read_text().split("```c\n")[1].split("```")[0])
    program = compile_c(str(source))
    assert [run(program, cwd=tmp_path) for _ in "12"] == ["500\n", "500 (replayed)\n"]


def test_every_error_has_the_same_name_and_number_in_each_language() -> None:
    rust = dict(re.findall(r"(\w+) = (\d+),", (BINDINGS.parent / "src/error/code.rs").read_text()))
    header = (BINDINGS / "c/include/counterfoil.h").read_text()
    assert len(rust) > 30
    for name, number in rust.items():
        in_c = re.sub("([A-Z])", r"_\1", name).upper()
        assert f"#define CF{in_c} {number}\n" in header
        assert getattr(counterfoil, name).code == int(number)
