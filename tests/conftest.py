import pytest

import onepass as op


@pytest.fixture(autouse=True)
def _restore_defaults():
    before = op.config()
    yield
    op.config(**before._asdict())
