"""The routes that list recipes and run one on request."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web

from chidori import Engine, Run
from chidori_server.application.manifest import Name, Recipe
from chidori_server.responses import Refusal, json_response
from chidori_server.starting import trace_context


async def start_recipe(
    engine: Engine, recipe: Recipe, run_id: str | None = None, meta: Mapping[str, str] | None = None
) -> Run:
    return await engine.start(
        recipe.agent, recipe.given_input, model=recipe.model, run_id=run_id, meta=meta
    )


def recipe_routes(engine: Engine, recipes: Mapping[Name, Recipe]) -> list[web.RouteDef]:
    async def list_recipes(_: web.Request) -> web.Response:
        return json_response({"recipes": [_shown(recipes[name]) for name in sorted(recipes)]})

    async def run_recipe(request: web.Request) -> web.Response:
        name = Name(request.match_info["name"])
        if name not in recipes:
            raise Refusal(404, f"There is no recipe {name!r}. GET /recipes lists them.")
        run = await start_recipe(engine, recipes[name], meta=trace_context(request))
        view = await run.settled(or_asleep=True)
        if view.status == "failed":
            return json_response({"error": view.error, "session_id": view.id}, 500)
        return json_response({"session_id": view.id, "status": view.status}, 201)

    return [web.get("/recipes", list_recipes), web.post("/recipes/{name}/run", run_recipe)]


def _shown(recipe: Recipe) -> dict[str, Any]:
    return {
        "name": recipe.name,
        "agent": str(recipe.agent),
        "schedule": recipe.schedule and str(recipe.schedule),
        "timezone": str(recipe.timezone),
        "description": recipe.description,
    }
