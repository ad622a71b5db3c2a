"""The tests that every store must pass. Subclass one, and give it a `store_env` fixture."""

from chidori_testing.contract.cluster import ClusterContract
from chidori_testing.contract.store import StoreContract

__all__ = ["ClusterContract", "StoreContract"]
