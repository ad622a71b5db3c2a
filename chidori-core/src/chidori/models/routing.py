"""Which provider serves a model."""

from chidori.errors import ModelError
from chidori.models.provider import Provider
from chidori.settings import Services

_SET_UP = (
    ("anthropic", "ANTHROPIC_API_KEY for Claude"),
    ("openai", "OPENAI_API_KEY for OpenAI, or OPENROUTER_API_KEY for OpenRouter"),
    (
        "openai",
        "CHIDORI_OPENAI_COMPAT_URL for a local model, such as http://localhost:11434/v1 (Ollama)"
        " or http://localhost:8080/v1 (llama.cpp)",
    ),
    ("testing", "CHIDORI_TEST_LLM_RESPONSE for a fixed reply in tests"),
)


class Router:
    def __init__(self, services: Services) -> None:
        self._services = services
        offered = services.plugins.hook.chidori_provider(settings=services.settings)
        providers: list[Provider] = [provider for group in offered for provider in group]
        self._providers = sorted(providers, key=lambda provider: (provider.rank, provider.name))
        self._default: str | None = None

    async def default_model(self) -> str:
        if not self._providers:
            raise self._unserved("No model provider is configured.")
        if self._default is None:
            first = self._providers[0]
            model = await first.default_model()
            # With its provider's name, a catch-all's model goes to no other on a resume.
            self._default = model if first.claims(model) else f"{first.name}/{model}"
        return self._default

    def route(self, model: str) -> tuple[Provider, str]:
        """Return the provider for *model*, and the name that it knows the model by."""
        for provider in self._providers:
            if model.startswith(f"{provider.name}/"):
                return provider, model.partition("/")[2]
            if provider.claims(model):
                return provider, model
        for provider in self._providers:
            if provider.catch_all:
                return provider, model
        names = ", ".join(provider.name for provider in self._providers) or "none"
        raise self._unserved(
            f"No configured provider serves the model {model!r} (configured: {names})."
        )

    def base_urls(self) -> list[str]:
        return [provider.base_url for provider in self._providers if provider.base_url]

    def _unserved(self, problem: str) -> ModelError:
        installed = self._services.plugins.has_plugin
        options = [
            option if installed(plugin) else f"{option} (install chidori-{plugin} first)"
            for plugin, option in _SET_UP
        ]
        return ModelError("\n  ".join([f"{problem} Set one of:", *options]))

    async def close(self) -> None:
        for provider in self._providers:
            await provider.close()
