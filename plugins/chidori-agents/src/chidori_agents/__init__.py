"""Agents that start other agents: actors, branches, detached agents and compensations."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from chidori.plugin import HostFunction, Services, hookimpl
from chidori_agents import actors, branches, compensations, detached
from chidori_agents.compensations import rollback
from chidori_agents.holding import holdings
from chidori_agents.registry import Registry

if TYPE_CHECKING:
    import click

__all__ = ["Registry", "holdings", "rollback"]


@hookimpl
def chidori_host_functions() -> list[HostFunction]:
    return [*actors.FUNCTIONS, *branches.FUNCTIONS, *compensations.FUNCTIONS, *detached.FUNCTIONS]


@hookimpl
def chidori_run_ended(meta: Mapping[str, Any], services: Services) -> None:
    if "detached" in meta:
        services.resource(Registry).look_later(meta["detached"]["name"])


@hookimpl(optionalhook=True)
def chidori_commands() -> list[click.Command]:
    from chidori_agents import commands

    return [commands.holdings, commands.branches, commands.rollback]
