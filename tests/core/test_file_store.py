import pytest

from chidori_testing import contract


class TestFileStore(contract.StoreContract):
    @pytest.fixture
    def store_env(self):
        return {}
