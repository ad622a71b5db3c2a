import pytest

from chidori_testing import contract


class TestPostgresStore(contract.ClusterContract):
    @pytest.fixture
    def store_env(self, postgres):
        return postgres.env() | {"CHIDORI_LEASE_SECONDS": "2"}
