import importlib

import pytest

import chidori
from chidori.plugin import Settings, hookimpl, load_plugins


class Without:
    def __init__(self, name):
        self._name = name

    @hookimpl
    def chidori_configure(self, services):
        services.plugins.unregister(name=self._name)


@pytest.mark.parametrize("name", ["agents", "stdlib", "http"])
async def test_every_call_of_a_missing_plugin_says_to_install_it(project, name):
    hook = load_plugins().hook.chidori_host_functions
    module = importlib.import_module(f"chidori_{name}")
    others = [each.plugin for each in hook.get_hookimpls() if each.plugin is not module]
    only_its_own = load_plugins().subset_hook_caller("chidori_host_functions", others)
    (functions,) = only_its_own(settings=Settings(project.dir, {}))
    project.agent("""
        @chidori.agent
        async def main(functions: list):
            calls = (chidori.call(function) for function in functions)
            return [str(error) for error in await asyncio.gather(*calls, return_exceptions=True)]
    """)

    view = await project.run({"functions": [f.name for f in functions]}, plugins=[Without(name)])

    assert {error.rpartition(". ")[2] for error in view.output} == {f"Install chidori-{name}."}


@pytest.mark.parametrize(
    ("store", "remedy"),
    [
        ("host=db password=hunter2", "is not a URL"),
        ("hunter2@db/runs", "is not a URL"),
        ("redis://:hunter2@db", "Install one"),
    ],
)
async def test_a_store_that_nothing_provides_is_refused_without_its_password(
    project, store, remedy
):
    with pytest.raises(chidori.ConfigError, match=remedy) as refusal:
        await project.run(env={"CHIDORI_RUN_STORE": store})

    assert "hunter2" not in str(refusal.value)
