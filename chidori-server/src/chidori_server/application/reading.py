"""Reads a manifest or a recipe strictly, and reports each fault with its line and its fix."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import attrs
import cattrs

from chidori import ConfigError, Engine
from chidori_server.application import values
from chidori_server.application.documents import Document, Place
from chidori_server.application.manifest import Manifest, Recipe, Route
from chidori_server.application.signatures import Verifier

Fault = tuple[Place, str]

_FAULTS_SHOWN = 20


def read_manifest(path: Path, engine: Engine) -> Manifest:
    converter = values.converter(engine, [path.parent])
    manifest = _read(path, Manifest, converter, _manifest_faults)
    for doubt in _doubts(manifest):
        logging.getLogger("chidori.serve").warning("%s: %s", path, doubt)
    return manifest


def read_recipe(path: Path, engine: Engine, taken: Collection[str]) -> Recipe:
    converter = values.converter(engine, [path.parent, Path()])
    return _read(path, Recipe, converter, lambda recipe: _recipe_faults(recipe, (), taken))


def _read[T](
    path: Path, kind: type[T], converter: cattrs.Converter, rules: Callable[[T], Iterable[Fault]]
) -> T:
    document = Document(path)
    try:
        record = converter.structure({} if document.data is None else document.data, kind)
    except (cattrs.BaseValidationError, ValueError) as error:
        faults = list(_faults_in(error, ()))
    else:
        if not (faults := list(rules(record))):
            return record
    located = sorted((*document.locate(place), problem) for place, problem in faults)
    lines = [f"{where}: {text}{'' if text[-1] == '?' else '.'}" for _, where, text in located]
    if (more := len(lines) - _FAULTS_SHOWN) > 0:
        lines[_FAULTS_SHOWN:] = [f"And {more} more."]
    raise ConfigError("\n".join(lines))


def _faults_in(error: BaseException, place: Place) -> Iterator[Fault]:
    if isinstance(error, cattrs.IterableValidationError):
        for inner, item in error.group_exceptions()[0]:
            yield from _faults_in(inner, (*place, item.index))
    elif isinstance(error, cattrs.ClassValidationError):
        of_fields, of_record = error.group_exceptions()
        for inner, field in of_fields:
            if isinstance(inner, KeyError):
                yield place, f"`{field.name}` is missing. Add it"
            else:
                yield from _faults_in(inner, (*place, field.name))
        for inner in of_record:
            yield from _faults_in(inner, place)
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        known = attrs.fields_dict(error.cl)
        for key in error.extra_fields:
            yield (*place, key), f"this key is not known. {values.suggest(key, known)}"
    elif isinstance(error, ValueError):
        yield place, str(error)
    else:
        raise error


def _doubts(manifest: Manifest) -> Iterator[str]:
    """Yield what is allowed, but is more likely a slip."""
    for entry in manifest.agents:
        if not entry.keep_alive and not entry.schedule:
            yield f"nothing starts {entry.name!r}. Give it keep_alive or a schedule."
    kept = [entry.name for entry in manifest.agents if entry.keep_alive]
    for route in manifest.routes:
        if route.agent and route.agent not in kept:
            yield (
                f"{route.path} answers 404 until something spawns {route.agent!r}. "
                "Check the name, or list it under `agents` with keep_alive."
            )


def _manifest_faults(manifest: Manifest) -> Iterator[Fault]:
    names: list[str] = []
    for n, entry in enumerate(manifest.agents):
        yield from _recipe_faults(entry, ("agents", n), names)
        names.append(entry.name)
        if entry.keep_alive and entry.schedule:
            yield ("agents", n, "schedule"), "an agent is kept alive or scheduled. Remove one"
    paths: set[str] = set()
    for n, route in enumerate(manifest.routes):
        yield from _route_faults(route, ("routes", n))
        if route.path in paths:
            yield ("routes", n, "path"), f"an earlier route has {route.path}. Choose another"
        paths.add(route.path)


def _recipe_faults(recipe: Recipe, place: Place, taken: Collection[str]) -> Iterator[Fault]:
    # Names become run ids, which some disks compare without letter case.
    if recipe.name.lower() in map(str.lower, taken):
        yield (*place, "name"), f"the name {recipe.name!r} is taken. Choose another"
    if recipe.input is not None and recipe.inputs is not None:
        yield (*place, "inputs"), "`input` and `inputs` are the same key. Keep one"


def _route_faults(route: Route, place: Place) -> Iterator[Fault]:
    if route.run and (route.agent or route.signal):
        yield (*place, "run"), "a route has `run`, or else `agent` and `signal`. Remove one"
    elif not route.run and not (route.agent and route.signal):
        yield place, "this leads nowhere. Give both `agent` and `signal`, or `run: FILE`"
    if route.verify:
        try:
            Verifier(route.verify)
        except ValueError as error:
            yield (*place, "verify", "secret_env"), str(error)
