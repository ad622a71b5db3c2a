"""Where runs are kept. A store holds bytes and leases; it does not read journals."""

from chidori.store.base import Copy, Label, Lease, Store
from chidori.store.cluster import Cluster, Table

__all__ = ["Cluster", "Copy", "Label", "Lease", "Store", "Table"]
