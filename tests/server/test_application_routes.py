"""A manifest's long-lived agents and webhooks, on a real server."""

import base64
import concurrent.futures
import hmac
import time

import pytest

from support.project import wait_until
from support.server import Server

SCHEMES = ["github", "stripe", "standard-webhooks"]
SECRET = "whsec_" + base64.b64encode(b"the secret that is in use").decode()
OLD_SECRET = "whsec_" + base64.b64encode(b"the one being rotated out").decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"one that was never ours!!").decode()
BODY = '{ "id":"evt_1",\r\n"text": "Café" }'.encode()

NOTE = """
@chidori.effect
def note(entry: str) -> None:
    tally(entry)
"""
DESK = """
@chidori.agent
async def main(greeting: str = ""):
    await note(f"started{greeting}")
    while (mail := await chidori.signal(["mail", "end"])).name == "mail":
        await note(f"{mail.sender['route']} {mail.payload!r}")
"""
RELAY = """
@chidori.agent
async def main(count: int = 0):
    await chidori.signal("mail")
    await chidori.util.try_call(lambda: note(f"VERSION {count}"))
    await chidori.continue_as_new({"count": count + 1})
"""
ONCE = """
@chidori.agent
async def main(event: dict):
    await note(f"{event['path']} {event['body']!r}")
    return {"status": 200, "body": event["headers"]}
"""


@pytest.fixture(autouse=True)
def manifest(project):
    project.agent(NOTE + DESK, "desk.py")
    project.agent(NOTE + ONCE, "once.py")
    project.env |= {"HOOK": SECRET, "OLD_HOOK": OLD_SECRET}
    signed = (
        f"  - {{path: /{kind}/{scheme}, {target}, verify: {{scheme: {scheme}, secret_env: [HOOK, OLD_HOOK]}}}}\n"
        for scheme in SCHEMES
        for kind, target in [("mail", "agent: desk, signal: mail"), ("run", "run: once.py")]
    )
    project.write(
        "chidori.app.yml",
        "agents:\n  - {name: desk, agent: desk.py, keep_alive: true}\nroutes:\n"
        "  - {path: /plain, agent: desk, signal: mail}\n"
        "  - {path: /end, agent: desk, signal: end}\n"
        "  - {path: /nobody, agent: absent, signal: mail}\n" + "".join(signed),
    )


@pytest.fixture
def server(project):
    with Server(project, "once.py", "--trusted") as server:
        yield server


def signed(scheme, body=BODY, *secrets, age=0, delivery="msg_1"):
    secrets, now = secrets or [SECRET], int(time.time()) - age
    if scheme == "github":
        key = secrets[-1].encode()
        return {
            "X-GitHub-Delivery": delivery,
            "X-Hub-Signature": "sha1=" + hmac.digest(key, body, "sha1").hex(),
            "X-Hub-Signature-256": "sha256=" + hmac.digest(key, body, "sha256").hex(),
        }
    if scheme == "stripe":
        macs = (hmac.digest(key.encode(), b"%d.%s" % (now, body), "sha256") for key in secrets)
        return {"Stripe-Signature": f"t={now}" + "".join(f",v1={mac.hex()}" for mac in macs)}
    content = f"{delivery}.{now}.".encode() + body
    macs = (hmac.digest(base64.b64decode(key[6:]), content, "sha256") for key in secrets)
    return {
        "webhook-id": delivery,
        "webhook-timestamp": str(now),
        "webhook-signature": " ".join(f"v1,{base64.b64encode(mac).decode()}" for mac in macs),
    }


def handled(server):
    """Return what the agents did with requests, once the desk has read all its mail."""
    assert server.post("/plain", "last").status == 202
    wait_until(lambda: "/plain 'last'" in server.project.tally())
    return [line for line in server.project.tally() if line not in ("started", "/plain 'last'")]


def test_a_route_posts_json_text_or_nothing_to_its_agent(server):
    replies = [server.post("/plain", body=body) for body in (b'{"n": 1}', b"hello", b"")]

    assert {reply.status for reply in replies} == {202}
    assert replies[0].json == {
        "delivered": True,
        "agent": "desk",
        "signal": "mail",
        "receipt": {"delivered": True},
    }
    assert handled(server) == ["/plain {'n': 1}", "/plain 'hello'", "/plain None"]


def test_a_route_says_when_nobody_is_there_to_read_it(server):
    unknown = server.post("/nobody", {})
    server.post("/end", {})

    assert (unknown.status, unknown.json["delivered"]) == (404, False)
    wait_until(lambda: not server.post("/plain", {}).json["receipt"]["delivered"])
    assert "the agent desk has ended" in server.log


def test_a_request_repeated_under_its_idempotency_key_is_posted_once(server):
    for n in (1, 2):
        server.post("/plain", n, headers={"Idempotency-Key": "same"})

    assert handled(server) == ["/plain 1"]


def test_a_restart_keeps_a_living_agent_and_replaces_one_that_has_ended(server, project):
    def starts():
        return project.tally().count("started")

    wait_until(starts)
    server.stop()
    server.start()
    assert (handled(server), starts()) == ([], 1)

    server.post("/end", {})
    wait_until(lambda: not server.post("/end", {}).json["receipt"]["delivered"])
    server.stop()
    server.start()
    wait_until(lambda: starts() == 2)


def test_a_living_agent_takes_an_edited_manifest_and_policy_when_it_continues_as_new(project):
    def deploy(file, model):
        project.agent(NOTE + RELAY.replace("VERSION", file), file)
        entry = f"{{name: desk, agent: {file}, keep_alive: true, model: {model}}}"
        project.write("chidori.app.yml", f"agents: [{entry}]")

    deploy("old.py", "small")
    Server(project).start().stop()
    (project.dir / "old.py").unlink()
    deploy("new.py", "large")

    with Server(project, "--trusted") as server:
        for _ in range(2):
            assert server.post("/agents/detached/desk/send", {"name": "mail"}).status == 200

        assert wait_until(project.tally, 30) == ["new.py 1"]
        assert server.get("/agents/detached").json["agents"][0]["descriptor"]["model"] == "large"


def test_a_faulty_manifest_stops_the_server_before_its_port_opens(project):
    del project.env["OLD_HOOK"]

    done = project.cli("serve", "--port", "0", code=1)

    assert "chidori.app.yml, line 7" in done.stderr
    assert "OLD_HOOK is not set" in done.stderr
    assert "Listening" not in done.stdout
    assert project.tally() == []


def test_a_signature_stands_in_for_the_key_on_its_own_route_alone(project):
    with Server(project, "once.py", "--trusted", env={"CHIDORI_API_KEY": "k-123456789"}) as server:

        def status(method, path):
            return server.request(method, path, body=BODY, headers=signed("github")).status

        assert (status("POST", "/mail/github"), status("POST", "/run/github")) == (202, 200)
        assert status("GET", "/run/github") == status("POST", "/run%2Fgithub") == 401
        assert status("POST", "/plain") == status("GET", "/recipes") == 401
        bearer = {"Authorization": "Bearer k-123456789"}
        assert server.post("/run/github", body=BODY, headers=bearer).status == 401
        assert server.get("/run/github", headers=bearer).status == 405


def test_a_signed_request_may_come_through_a_tunnel(server):
    headers = signed("github") | {"Host": "desk.example"}

    assert server.post("/mail/github", body=BODY, headers=headers).status == 202
    assert server.post("/plain", body=BODY, headers=headers).status == 403


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_request_that_is_not_properly_signed_reaches_no_agent(server, scheme):
    good = signed(scheme)
    bad = [
        {},
        signed(scheme, BODY + b" "),
        signed(scheme, BODY, OTHER_SECRET),
        *(
            {name: spoil(value) for name, value in good.items()}
            for spoil in (lambda v: v[:-1], lambda v: v + "é", lambda v: "")
        ),
    ]
    if scheme != "github":
        bad += [signed(scheme, age=3600), signed(scheme, age=-3600)]
    if scheme == "stripe":
        bad.append({"Stripe-Signature": good["Stripe-Signature"].replace("v1=", "v0=")})
    if scheme == "standard-webhooks":
        bad.append(good | {"webhook-id": "msg_2"})

    for path in (f"/mail/{scheme}", f"/run/{scheme}"):
        assert [server.post(path, body=BODY, headers=h).status for h in bad] == [401] * len(bad)
    assert handled(server) == []


@pytest.mark.parametrize("scheme", SCHEMES)
def test_secrets_can_be_rotated_on_either_side_without_losing_a_delivery(server, scheme):
    for n, secrets in enumerate([[OLD_SECRET], [SECRET], [OTHER_SECRET, SECRET]]):
        body = b'{"id": "evt_%d"}' % n
        headers = signed(scheme, body, *secrets, delivery=f"msg_{n}")
        assert server.post(f"/mail/{scheme}", body=body, headers=headers).status == 202

    assert len(handled(server)) == 3


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_redelivery_starts_nothing_new_even_at_once_or_after_a_restart(server, scheme):
    paths = [f"/mail/{scheme}", f"/run/{scheme}"]

    def deliver(n):
        # Whatever the scheme lets differ between attempts does.
        body = BODY if scheme == "github" else b'{"id": "evt_1", "pending_webhooks": %d}' % n
        delivery = f"unsigned-{n}" if scheme == "github" else "msg_1"
        headers = signed(scheme, body, age=n, delivery=delivery) | {"Idempotency-Key": str(n)}
        return [server.post(path, body=body, headers=headers).status for path in paths]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(deliver, range(6))) == [[202, 200]] * 6
    server.stop()
    server.start()

    assert deliver(6) == [202, 200]
    assert sorted(line.split()[0] for line in handled(server)) == paths


def test_githubs_unsigned_delivery_id_cannot_suppress_another_delivery(server):
    for body in (b"1", b"2"):
        server.post("/mail/github", body=body, headers=signed("github", body, delivery="same"))

    assert handled(server) == ["/mail/github 1", "/mail/github 2"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_secret_or_signature_is_stored_or_logged(server, project, scheme):
    headers = signed(scheme) | {"X-Trace": "kept-as-it-was"}
    server.post(f"/mail/{scheme}", body=BODY, headers=headers)
    seen = server.post(f"/run/{scheme}", body=BODY, headers=headers).json
    assert len(handled(server)) == 2
    server.stop()

    written = project.stored_bytes().decode() + server.log
    signatures = {name: value for name, value in headers.items() if "signature" in name.lower()}
    assert "kept-as-it-was" in written
    assert [text for text in (SECRET, *signatures.values()) if text[-20:] in written] == []
    assert {seen[name.lower()] for name in signatures} == {"[redacted by chidori]"}


def test_githubs_published_example_is_accepted(project):
    mac = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    project.env["HOOK"] = "It's a Secret to Everybody"
    route = "{path: /in, run: once.py, verify: {scheme: github, secret_env: HOOK}}"
    project.write("chidori.app.yml", f"routes: [{route}]")

    with Server(project, "--trusted") as server:
        server.post("/in", body=b"Hello, World!", headers={"X-Hub-Signature-256": f"sha256={mac}"})

    assert project.tally() == ["/in 'Hello, World!'"]


@pytest.mark.parametrize("prefix", ["webhook", "svix"])
def test_the_published_standard_webhooks_example_is_genuine_but_stale(project, prefix):
    project.env["HOOK"] = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
    headers = {
        f"{prefix}-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        f"{prefix}-timestamp": "1614265330",
        f"{prefix}-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }

    with Server(project, "--trusted") as server:
        genuine, altered = (
            server.post("/run/standard-webhooks", body=body, headers=headers).json["error"]
            for body in (b'{"test": 2432232314}', b'{"test": 2432232315}')
        )

    assert "timestamp is not within 300 seconds" in genuine
    assert "does not match" in altered
