"""OpenAI, OpenRouter and any other server that speaks Chat Completions or Responses."""

from chidori.plugin import Provider, Settings, hookimpl

__all__: list[str] = []


@hookimpl
def chidori_provider(settings: Settings) -> list[Provider]:
    compat = next(filter(settings.get, ("CHIDORI_OPENAI_COMPAT_URL", "LITELLM_API_URL")), None)
    openai, openrouter = settings.get("OPENAI_API_KEY"), settings.get("OPENROUTER_API_KEY")
    if not (openai or compat or openrouter):
        return []
    # It imports aiohttp, which a run that makes no live prompt should not wait for.
    from chidori_openai.providers import Compatible, OpenAI, OpenRouter

    providers: list[Provider] = []
    if openai:
        providers.append(OpenAI(settings))
    if compat:
        providers.append(Compatible(settings, compat))
    if openrouter:
        providers.append(OpenRouter(settings))
    return providers
