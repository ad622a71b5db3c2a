"""Everything that a plugin may import, beside `chidori` itself."""

from chidori.content_coding import ContentDecoder
from chidori.hookspecs import hookimpl, hookspec
from chidori.host import (
    Answer,
    Call,
    Child,
    Event,
    Family,
    Gate,
    HostFunction,
    Question,
    Result,
    Transport,
    WaitForSignal,
)
from chidori.host.builtins import edit_tool_call, tool_gate
from chidori.journal.diffing import diff as diff_records
from chidori.journal.secrets import is_credential, url_without_credentials
from chidori.models import (
    Block,
    Message,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyStream,
    ToolSpec,
    Usage,
)
from chidori.models.pricing import Pricing
from chidori.models.reporting import PromptStream, usage_notes
from chidori.models.routing import Router
from chidori.plugins import load_plugins
from chidori.policy import Decision, Posture, Verdict
from chidori.runtime import Listener, Loss, Runtime, Session, Source
from chidori.runtime.channel import Channel
from chidori.settings import Services, Settings
from chidori.store import Cluster, Copy, Label, Lease, Store, Table
from chidori.store.disk import sync_file, sync_folder
from chidori.store.files import FileStore
from chidori.typed_json import parse_json, parse_object_variable
from chidori.wire.messages import (
    ALARM,
    CONTINUE,
    ERROR,
    PART,
    RESULT,
    SIGNAL_WAITS,
    START,
    TIMER,
    Delivery,
    Failure,
    RunSpec,
    Turn,
)
from chidori.wire.values import json_text, pack, plain, unpack

__all__ = [
    "ALARM",
    "CONTINUE",
    "ERROR",
    "PART",
    "RESULT",
    "SIGNAL_WAITS",
    "START",
    "TIMER",
    "Answer",
    "Block",
    "Call",
    "Channel",
    "Child",
    "Cluster",
    "ContentDecoder",
    "Copy",
    "Decision",
    "Delivery",
    "Event",
    "Failure",
    "Family",
    "FileStore",
    "Gate",
    "HostFunction",
    "Label",
    "Lease",
    "Listener",
    "Loss",
    "Message",
    "ModelReply",
    "ModelRequest",
    "Posture",
    "Pricing",
    "PromptStream",
    "Provider",
    "Question",
    "ReplyStream",
    "Result",
    "Router",
    "RunSpec",
    "Runtime",
    "Services",
    "Session",
    "Settings",
    "Source",
    "Store",
    "Table",
    "ToolSpec",
    "Transport",
    "Turn",
    "Usage",
    "Verdict",
    "WaitForSignal",
    "diff_records",
    "edit_tool_call",
    "hookimpl",
    "hookspec",
    "is_credential",
    "json_text",
    "load_plugins",
    "pack",
    "parse_json",
    "parse_object_variable",
    "plain",
    "sync_file",
    "sync_folder",
    "tool_gate",
    "unpack",
    "url_without_credentials",
    "usage_notes",
]
