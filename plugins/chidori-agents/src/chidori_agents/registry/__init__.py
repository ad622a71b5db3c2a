"""Detached agents by name.

A name has one run at a time, its `holder`, and those runs are its `generations`. The `supervisor`
does what an ending calls for, such as telling the `joiners`, and `read_mail` remembers what earlier
generations took.
"""

from chidori_agents.registry.holder import ENDED, State
from chidori_agents.registry.joiners import join_signal
from chidori_agents.registry.registry import Registry

__all__ = ["ENDED", "Registry", "State", "join_signal"]
