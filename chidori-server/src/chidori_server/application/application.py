"""Finds a server's manifest and recipes, and sets what they declare going."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from aiohttp import web

from chidori import ConfigError, Engine
from chidori_agents import Registry
from chidori_server.application.manifest import Manifest, Recipe
from chidori_server.application.recipes import recipe_routes
from chidori_server.application.schedules import Schedule, keep_time
from chidori_server.application.webhooks import webhook_route

_SUFFIXES = (".yml", ".yaml", ".json")

log = logging.getLogger("chidori.serve")


class Application:
    def __init__(self, engine: Engine, manifest: Manifest, recipes: Iterable[Recipe]) -> None:
        self._engine = engine
        self._manifest = manifest
        scheduled = [entry for entry in manifest.agents if entry.schedule]
        self._recipes = {recipe.name: recipe for recipe in (*recipes, *scheduled)}
        self._schedules = [
            Schedule(engine, recipe, recipe.schedule)
            for recipe in self._recipes.values()
            if recipe.schedule
        ]
        self.signed_paths = frozenset[str](route.path for route in manifest.routes if route.verify)
        """Their handlers check a signature, which stands in for the key and the Host rule."""

    def routes(self) -> list[web.RouteDef]:
        webhooks = (webhook_route(self._engine, route) for route in self._manifest.routes)
        return [*recipe_routes(self._engine, self._recipes), *webhooks]

    async def boot(self) -> None:
        """Do what must precede the first request. Doing it again changes nothing."""
        for entry in self._manifest.agents:
            if entry.keep_alive:
                await self._engine.services.resource(Registry).ensure(
                    entry.name,
                    entry.agent,
                    entry.given_input,
                    restart=entry.restart,
                    max_restarts=entry.max_restarts,
                    backoff_ms=entry.backoff_ms,
                    model=entry.model,
                )
        for schedule in self._schedules:
            await schedule.enrol()

    async def run(self) -> None:
        """Fire the schedules until cancelled."""
        await (keep_time(self._schedules) if self._schedules else asyncio.Event().wait())


def load_application(explicit: Path | None, folder: Path, engine: Engine) -> Application:
    """Raise ConfigError, naming every faulty line, unless the manifest is sound."""
    settings = engine.services.settings
    named = explicit or settings.get("CHIDORI_APP_MANIFEST")
    usual = (folder / f"chidori.app{suffix}" for suffix in _SUFFIXES)
    path = Path(named) if named else next((path for path in usual if path.exists()), None)
    recipe_files = _recipe_files(settings.get("CHIDORI_RECIPE_DIR"))
    if path is None and not recipe_files:
        return Application(engine, Manifest(), ())

    from chidori_server.application.reading import read_manifest, read_recipe

    manifest = Manifest() if path is None else read_manifest(path, engine)
    recipes: dict[str, Recipe] = {}
    for file in recipe_files:
        try:
            recipe = read_recipe(file, engine, taken=recipes)
        except ConfigError as error:
            log.warning("A recipe is skipped. %s", error)
        else:
            recipes[recipe.name] = recipe
    return Application(engine, manifest, recipes.values())


def _recipe_files(folder: str | None) -> Sequence[Path]:
    try:
        files = sorted(Path(folder).iterdir()) if folder else []
    except OSError as error:
        raise ConfigError(
            f"CHIDORI_RECIPE_DIR names {folder}, which cannot be listed: {error.strerror}. "
            "Point it at a folder of recipes, or unset it."
        ) from None
    return [file for file in files if file.suffix.lower() in _SUFFIXES and file.name[0] != "."]
