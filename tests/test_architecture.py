"""The import rules, held by reading the source."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DISTRIBUTIONS = {
    path.parent.name: path.parent
    for pattern in ("chidori-*/pyproject.toml", "plugins/*/pyproject.toml")
    for path in ROOT.glob(pattern)
}
CORE = ROOT / "chidori-core/src/chidori"
PUBLIC = ["chidori", "chidori.plugin", "chidori.capture", "chidori.hosting"]

# Each part of core, and the parts that it may import beside `errors` and `wire`.
LAYERS = {
    "errors": "",
    "wire": "",
    "worker": "",
    "api": "worker",
    "hosting": "worker",
    "capture": "api worker",
    "settings": "",
    "typed_json": "",
    "content_coding": "",
    "hookspecs": "",
    "plugins": "hookspecs",
    "journal": "",
    "store": "hookspecs settings",
    "policy": "hookspecs settings typed_json",
    "host": "hookspecs",
    "models": "hookspecs settings typed_json host journal",
    "launch": "",
    "runtime": "hookspecs launch settings host",
    "engine": "plugins settings journal store policy host models runtime",
}


def imports(path):
    """Yield (module, name) for each import that runs. Type-only imports do not."""

    def visit(node):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Import):
                yield from ((alias.name, None) for alias in child.names)
            elif isinstance(child, ast.ImportFrom):
                yield from ((child.module, alias.name) for alias in child.names)
            elif not (
                isinstance(child, ast.If)
                and ast.unparse(child.test) == "TYPE_CHECKING"
                and path.is_relative_to(CORE)
            ):
                yield from visit(child)

    return list(visit(ast.parse(path.read_text())))


def distribution_of(module):
    package = module.partition(".")[0]
    return "chidori-core" if package == "chidori" else package.replace("_", "-")


@pytest.mark.parametrize("name", sorted(DISTRIBUTIONS))
def test_a_distribution_imports_only_public_names_of_those_that_it_declares(name):
    folder = DISTRIBUTIONS[name]
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    requirements = [
        *project["dependencies"],
        *(r for group in project.get("optional-dependencies", {}).values() for r in group),
    ]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    files = list(folder.glob("src/**/*.py"))
    assert files
    assert list(folder.glob("src/*/py.typed"))

    for path in files:
        for module, member in imports(path):
            owner = distribution_of(module)
            if owner in DISTRIBUTIONS and owner != name:
                where = f"{path.relative_to(ROOT)} imports {module} {member or ''}"
                assert name != "chidori-core", where
                assert owner in declared, where
                assert owner != "chidori-core" or module in PUBLIC, where
                assert member is None or member in importlib.import_module(module).__all__, where


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_inside_core_run_one_way(layer):
    allowed = {layer, "errors", "wire", *LAYERS[layer].split()}
    for path in [*CORE.glob(f"{layer}.py"), *CORE.glob(f"{layer}/**/*.py")]:
        for module, member in imports(path):
            if module.partition(".")[0] == "chidori":
                part = f"{module}.{member}".split(".")[1]
                assert part in allowed, f"{path.relative_to(ROOT)} imports {module}"


def test_every_part_of_core_has_a_place_in_the_layers():
    parts = {path.stem for path in CORE.iterdir()} - {"__init__", "__pycache__", "py", "plugin"}

    assert parts == LAYERS.keys()


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_exists(module):
    public = importlib.import_module(module)

    assert [name for name in public.__all__ if not hasattr(public, name)] == []


def test_loading_the_plugins_imports_nothing_heavy():
    code = "import sys, chidori.plugin as p; p.load_plugins(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    heavy = {"aiohttp", "cattrs", "genai_prices", "pydantic", "rich", "greenlet", "jinja2", "mcp"}
    assert heavy & set(loaded) == set()
