from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest
from counterfoil import Store


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "shop.db"


@pytest.fixture
def store(path: Path) -> Iterator[Store]:
    with Store(path) as store:
        yield store
