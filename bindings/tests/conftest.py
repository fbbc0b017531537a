"""The programs that the tests run. `.ci/bindings` installs the libraries and names them in the environment."""

from __future__ import annotations

import os
import shlex
import subprocess
from pathlib import Path
from typing import Callable

import pytest

BINDINGS = Path(__file__).resolve().parent.parent
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-g", "-pthread"]


def run(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8", timeout=600, check=False
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    return done.stdout


def tool(*arguments: object) -> str:
    return run(os.environ["COUNTERFOIL_TOOL"], *arguments)


def pkg_config(*arguments: str) -> list[str]:
    return shlex.split(run("pkg-config", *arguments, "counterfoil"))


Compile = Callable[..., Path]


@pytest.fixture
def compile_c(tmp_path: Path) -> Compile:
    """Builds a program against the installed library, as its users would."""

    def compile_c(source: str, *flags: str, static: bool = False) -> Path:
        program, libraries = tmp_path / Path(source).stem, pkg_config("--libs-only-L")[0][2:]
        compiler = ["c++", "-std=c++11"] if source.endswith(".cpp") else ["cc", "-std=c99"]
        if static:
            link = [flag.replace("-lcounterfoil", "-l:libcounterfoil.a") for flag in pkg_config("--static", "--libs")]
        else:
            link = [*pkg_config("--libs"), f"-Wl,-rpath,{libraries}"]
        run(*compiler, *STRICT, *flags, *pkg_config("--cflags"), BINDINGS / source, *link, "-o", program)
        return program

    return compile_c
