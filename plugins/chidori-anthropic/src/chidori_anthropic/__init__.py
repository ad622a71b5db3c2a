"""Claude, and any other server that speaks Anthropic's Messages protocol."""

from chidori.plugin import Provider, Settings, hookimpl

__all__: list[str] = []


@hookimpl
def chidori_provider(settings: Settings) -> list[Provider]:
    if settings.get("ANTHROPIC_API_KEY") is None:
        return []
    # It imports aiohttp, which a run that makes no live prompt should not wait for.
    from chidori_anthropic.provider import Anthropic

    return [Anthropic(settings)]
