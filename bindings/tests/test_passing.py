"""A store is passed from language to language, and each replays what all the others have done."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

import pytest
from conftest import BINDINGS, Compile, run, tool

VECTORS = BINDINGS / "tests/vectors.tsv"


@pytest.mark.parametrize("order", ["rust c python", "c python rust", "python rust c"])
def test_twice_around(order: str, compile_c: Compile, tmp_path: Path) -> None:
    peers = {
        "rust": [os.environ["COUNTERFOIL_RUST_PEER"]],
        "c": [compile_c("tests/peer.c")],
        "python": [sys.executable, "-X", "utf8", BINDINGS / "tests/peer.py"],
    }
    vectors = [line for line in VECTORS.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    store, languages = tmp_path / "shop.db", order.split()
    for turn, language in enumerate(languages * 2):
        played = run(*peers[language], store, VECTORS, *languages[:turn]).splitlines()
        assert played == [f"{writer} {vector}" for vector in vectors for writer in languages[: turn + 1]]

    tool("verify", store)
    forms = {
        table["table"]: table["key_form"] for table in map(json.loads, tool("--json", "tables", store).splitlines())
    }
    keys = [vector.split("\t") for vector in vectors if vector.startswith("key")]
    assert forms == {"values": "string", **{name: form for _, name, _, form, _ in keys}}
    assert len(tool("--json", "history", store, "--limit", 1000).splitlines()) == 3 * len(vectors)
