"""A policy is refused, or it judges every call, and the same after a trip through the journal."""

import json

import orjson
import yarl

from chidori import ConfigError
from chidori.plugin import Gate
from chidori.policy import Posture, urls
from chidori.policy.documents import parse_policy
from chidori.policy.posture import PROFILES
from chidori.policy.rules import chidori_policy

URL = "https://api.example.com:8443/v1/orders?page=2"
POLICY = {
    "rules": [
        {"target": "tool:refund", "match_args": {"order": {"id": 7}}, "decision": "ask_before"},
        {"target": "http", "match_args": {"url": "example.org"}, "decision": "never_allow"},
        {"target": "http", "match_args": {"url_prefix": URL[:31], "method": "get"}},
        {"target": "*", "match_args": {"path": "a"}, "decision": "never_allow", "reason": "No."},
    ],
    "default": "ask_before",
    "default_reason": "Ask.",
}
WORDS = [*POLICY, "url", "url_prefix", "method", "always_allow", "Tool:x", "*", URL, "http://["]
URL_TOKENS = [
    token.encode()
    for token in "@ : / \\ . .. %2e %2f %40 # ? [ ] [::1] :0 :80 ; ß \u3002 \uff0f \uff20 \u00ad xn-- A + _ 0x7f".split()
] + [b" ", b"\t"]


def check(choices):
    choices.one_of([edited_rules, edited_text, edited_url])(choices)


def edited_rules(choices):
    text = json.dumps(choices.edit_tree(POLICY, WORDS), indent=1)
    saved = text.replace("\n", "\r\n").encode(choices.one_of(["utf-8-sig", "utf-16"]))
    assert judged(text, choices=None) == judged(saved, choices=None)
    judged(text, choices)


def edited_text(choices):
    tokens = [b"[" * 900, b"9" * 5000, b"1e999", b"\\ud800", b'"', b",", b"//", b"\xff", b"\0"]
    judged(choices.edit_bytes(json.dumps(POLICY).encode(), tokens), choices)


def judged(text, choices):
    try:
        posture = Posture((parse_policy(text, "It", PROFILES["supervised"]),))
    except ConfigError as error:
        return str(error).encode()
    assert Posture.from_json(orjson.loads(orjson.dumps(posture.to_json()))) == posture
    calls = [["http", {"url": URL, "method": "GET"}], ["tool:refund", {"order": {"id": 7}}]]
    return [
        chidori_policy(Gate(target, choices.edit_tree(args, WORDS) if choices else args), posture)
        for target, args in calls
    ]


def edited_url(choices):
    """Policy and the HTTP client must agree on where a request goes. Nothing is sent."""
    text = choices.edit_bytes(URL.encode(), URL_TOKENS).decode(errors="replace")
    if (judged := urls.parse(text)) is None:
        return
    try:
        sent = yarl.URL(text.strip())
        host, port = sent.raw_host or "", sent.port
    except ValueError:
        return
    assert (judged.host.strip("[]"), judged.port) == (host.rstrip(".").lower(), port), text
