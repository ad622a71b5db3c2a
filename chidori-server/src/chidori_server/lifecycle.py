"""A server's life: check everything, open the port, pick up old work, and drain on a signal."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import attrs
from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from aiohttp.http import HttpProcessingError

import chidori
from chidori.plugin import Event, Settings, hookimpl
from chidori_agents import Registry
from chidori_server.access import Access
from chidori_server.application import load_application
from chidori_server.metrics import Metrics
from chidori_server.outages import Outages
from chidori_server.routing import build_app
from chidori_server.served import Served

_log = logging.getLogger("chidori.serve")


@attrs.frozen
class Options:
    file: Path | None
    port: int
    host: str | None
    manifest: Path | None
    strict_routes: bool
    model: str | None
    verbose: bool
    isolate: bool | None
    policy: Literal["trusted", "untrusted"] | None


class _CallLog:
    @hookimpl
    def chidori_observe(self, event: Event) -> None:
        if event.type == "call":
            error = f": {event.data['error']}" if "error" in event.data else ""
            _log.info("%s #%s %s%s", event.run_id, event.data["seq"], event.data["function"], error)


async def serve(options: Options) -> None:
    _prepare_process(options.verbose)
    folder = (options.file.parent if options.file else Path()).resolve()
    env = dict(os.environ) | ({"CHIDORI_MODEL": options.model} if options.model else {})
    settings = Settings(folder, env)
    host = options.host or settings.get("CHIDORI_HOST") or "127.0.0.1"
    access = Access(settings, host)
    drain_seconds = settings.number("CHIDORI_DRAIN_TIMEOUT_MS", 3000) / 1000
    acquire_timeout_ms = int(settings.number("CHIDORI_ACQUIRE_TIMEOUT_MS", 30_000))

    # Connections outlast the engine, so that requests which wait on it are answered.
    async with (
        contextlib.AsyncExitStack() as connections,
        chidori.open(
            folder,
            env=env,
            policy=options.policy,
            isolate=options.isolate,
            plugins=[_CallLog()] if options.verbose else [],
            serving=True,
            max_active=max(1, int(settings.number("CHIDORI_MAX_CONCURRENT_SESSIONS", 256))),
            slot_timeout=acquire_timeout_ms / 1000,
            drain_timeout=drain_seconds,
        ) as engine,
    ):
        agent = options.file and folder / options.file.name
        if agent is not None:
            await engine.check(agent)
        application = load_application(options.manifest, folder, engine)
        strict = options.strict_routes or settings.get("CHIDORI_SERVE_ROUTES") == "strict"
        keep_alive = max(0.01, settings.number("CHIDORI_KEEP_ALIVE_MS", 15_000) / 1000)
        read_seconds = max(0.01, settings.number("CHIDORI_READ_TIMEOUT_MS", 75_000) / 1000)
        outages = Outages(cluster) if (cluster := engine.services.store.cluster) else None
        served = Served(
            engine,
            agent,
            access,
            strict,
            acquire_timeout_ms,
            keep_alive,
            read_seconds,
            Metrics(engine),
            outages,
        )
        runner = web.AppRunner(
            build_app(served, application),
            access_log=_log if options.verbose else None,
            access_log_class=_request_log(access),
            shutdown_timeout=0.5,
            # This runs from a connection's start, or its last response, until a whole head is in.
            keepalive_timeout=read_seconds,
            auto_decompress=False,
        )
        await runner.setup()
        connections.push_async_callback(runner.cleanup)
        await application.boot()
        stop = _stop_signal()
        site = await _listen(runner, host, options.port)
        served.sweeper.begin()
        transports = engine.services.plugins.hook.chidori_transports(settings=settings)
        async with _in_background(
            {
                "The recovery of runs": engine.recover,
                "The recovery of detached agents": engine.services.resource(Registry).recover,
                "The application": application.run,
                **{
                    f"The transport {transport.name}": partial(transport.serve, engine)
                    for group in transports
                    for transport in group
                },
            }
        ):
            await stop.wait()
            served.draining = True
            engine.wind_down()
            await site.stop()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(engine.idle(), drain_seconds)
            served.feeds.close()


def _request_log(access: Access) -> type[AbstractAccessLogger]:
    class RequestLog(AbstractAccessLogger):
        def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
            path = access.path_for_log(request)
            self.logger.info("%s %s %s %.0f ms", request.method, path, response.status, time * 1000)

    return RequestLog


def _is_the_servers_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with a traceback that quotes it, credentials and all."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


def _prepare_process(verbose: bool) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("aiohttp.server").addFilter(_is_the_servers_fault)
    _log.setLevel(logging.INFO if verbose else logging.WARNING)
    # Each connection and each run in memory holds a descriptor, and the usual limit is 1024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = 65536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def _listen(runner: web.AppRunner, host: str, port: int) -> web.TCPSite:
    site = web.TCPSite(runner, host, port, backlog=2048)
    try:
        await site.start()
    except OSError as error:
        raise chidori.ConfigError(
            f"Cannot listen on {host} port {port}: {error.strerror}. "
            "Choose another with --port or --host."
        ) from None
    shown = f"[{host}]" if ":" in host else host
    print(f"Listening on http://{shown}:{runner.addresses[0][1]}", flush=True)
    return site


@contextlib.asynccontextmanager
async def _in_background(
    jobs: Mapping[str, Callable[[], Awaitable[object]]],
) -> AsyncIterator[None]:
    """A job that fails is reported, and the server goes on without it."""

    async def attend(name: str) -> None:
        try:
            await jobs[name]()
        except Exception:
            _log.exception("%s has stopped", name)

    tasks = [asyncio.create_task(attend(name)) for name in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
