openapi: 3.1.0
info:
  title: Chidori
  version: "1"
  description: Any path that is not listed here, or in the manifest, is an event for the served agent.
security: [{bearer: []}, {}]

x-shared:
  - &error {$ref: "#/components/responses/Error"}
  - &session {$ref: "#/components/responses/Session"}
  - &accepted {$ref: "#/components/responses/Accepted"}
  - &id {name: session, in: path, required: true, schema: {type: string}}
  - &name {name: name, in: path, required: true, schema: {type: string}}
  - &key
    name: Idempotency-Key
    in: header
    description: A request that repeats a key does nothing new.
    schema: {type: string}
  - &prefer {name: Prefer, in: header, schema: {enum: [respond-async]}}
  - &last {name: Last-Event-ID, in: header, schema: {type: string, pattern: '^[0-9]+(\.[0-9]+)?$'}}
  - &limit {name: limit, in: query, description: Of sessions., schema: {type: integer, minimum: 1}}
  - &after {name: after, in: query, description: The last page's `next`., schema: {type: string}}
  - &text {type: [string, "null"]}
  - &integer {type: [integer, "null"]}
  - &flag {type: [boolean, "null"]}
  - &names {type: array, items: {type: string}}
  - &status {enum: [running, completed, failed, cancelled, paused, awaitingapproval]}
  - &create
    required: true
    content: {application/json: {schema: {$ref: "#/components/schemas/Create"}}}
  - &stream
    description: "Events: call, prompt_start, prompt_delta, prompt_reset, prompt_end, paused, reset, done."
    content: {text/event-stream: {}}
  - &agent
    description: The agent's state.
    content: {application/json: {schema: {$ref: "#/components/schemas/AgentState"}}}

paths:
  /health:
    get:
      summary: Say that the server is up
      security: []
      responses:
        "200":
          description: It is.
          content: {application/json: {schema: {required: [status], properties: {status: {const: ok}}}}}
        default: *error
  /ready:
    get:
      summary: Say that the server and its store can take requests
      security: []
      responses:
        "200":
          description: They can.
          content: {application/json: {schema: {required: [status], properties: {status: {const: ready}}}}}
        default: *error
  /metrics:
    get:
      summary: Return Prometheus metrics
      responses:
        "200": {description: The metrics., content: {text/plain: {}, application/openmetrics-text: {}}}
        default: *error
  /openapi.json:
    get:
      summary: Return this document
      responses:
        "200": {description: The document., content: {application/json: {schema: {type: object}}}}
        default: *error
  /sessions:
    post:
      summary: Run an agent until it ends or pauses
      parameters: [*key, *prefer]
      requestBody: *create
      responses: {"201": *session, "202": *accepted, default: *error}
    get:
      summary: List sessions, newest first
      parameters: [{name: status, in: query, schema: *status}, *limit, *after]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                required: [sessions, next]
                properties:
                  sessions: {type: array, items: {$ref: "#/components/schemas/Listed"}}
                  next: *text
        default: *error
  /sessions/stream:
    post:
      summary: Run an agent, and stream its events
      parameters: [*key, *last]
      requestBody: *create
      responses: {"200": *stream, default: *error}
  /sessions/{session}:
    get:
      summary: Show a session
      parameters: [*id]
      responses: {"200": *session, default: *error}
  /sessions/{session}/checkpoint:
    get:
      summary: Export a session, in a form that POST /sessions takes
      parameters: [*id]
      responses:
        "200":
          description: The checkpoint.
          content:
            application/json:
              schema:
                required: [id, run_id, agent, status, input, output, error, call_log, snapshot_manifest]
                properties:
                  status: *status
                  call_log: {type: array, items: {$ref: "#/components/schemas/Call"}}
                  snapshot_manifest: {$ref: "#/components/schemas/Manifest"}
        default: *error
  /sessions/{session}/snapshot:
    get:
      summary: Show what a session runs on
      parameters: [*id]
      responses:
        "200":
          description: The snapshot manifest.
          content:
            application/json:
              schema:
                required: [id, run_id, snapshot_manifest]
                properties: {snapshot_manifest: {$ref: "#/components/schemas/Manifest"}}
        default: *error
  /sessions/{session}/holdings:
    get:
      summary: Show a session's waits, mail, children and compensations
      parameters: [*id]
      responses:
        "200":
          description: The holdings.
          content:
            application/json:
              schema:
                required: [run_id, status_hint, pending, host_promises_pending, signal_inbox, actors,
                           detached_agents, branches, compensations, session]
        default: *error
  /sessions/{session}/stream:
    get:
      summary: Stream a session's past and future events
      parameters: [*id, *last]
      responses: {"200": *stream, default: *error}
  /sessions/{session}/resume:
    post:
      summary: Answer an input
      parameters: [*id, *prefer]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [response]
              properties: {response: {type: string}, question: *text, allow_source_change: *flag}
      responses: {"200": *session, "202": *accepted, default: *error}
  /sessions/{session}/approve:
    post:
      summary: Decide on an approval, a budget or an unknown outcome
      parameters: [*id, *prefer]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                decision: {enum: [allow, allow_all, refuse, deny, retry, reuse, supply], default: allow}
                args: {type: [object, "null"]}
                reason: *text
                result: {}
                question: *text
                allow_source_change: *flag
      responses: {"200": *session, "202": *accepted, default: *error}
  /sessions/{session}/signal:
    post:
      summary: Send a signal
      parameters: [*id, *key, *prefer]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties: {name: {type: string}, payload: {}, from: {}, allow_source_change: *flag}
      responses:
        "200": *session
        "202":
          description: The signal is on disk.
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/Session"
                  - required: [id, status, name, delivery_seq]
                    properties:
                      status:
                        enum: [queued, delivered_live, duplicate]
                        description: >-
                          `delivered_live` if the server that is asked streams the session. The
                          signal is kept just the same when it is `queued`.
                      delivery_seq: {type: integer}
        default: *error
  /sessions/{session}/cancel:
    post:
      summary: End a session
      parameters: [*id]
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {reason: *text, compensate: *flag}}}
      responses:
        "200":
          description: It has ended.
          content:
            application/json:
              schema:
                required: [id, status, active, attempt_number, reason]
                properties:
                  status: {enum: [cancelled, failed]}
                  active:
                    type: boolean
                    description: It was executing on any server, or streamed by the one asked.
                  attempt_number: *integer
                  compensation: {required: [ran]}
        default: *error
  /sessions/{session}/replay:
    post:
      summary: Make a new session from this one's calls
      parameters: [*id]
      responses: {"201": *session, default: *error}
  /sessions/{session}/fork:
    post:
      summary: Make a what-if session, with one call's result, or a prompt's text or model, edited
      parameters: [*id, *prefer]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [seq]
              properties: {seq: {type: integer}, result: {}, prompt: *text, model: *text}
      responses: {"201": *session, "202": *accepted, default: *error}
  /inbox:
    get:
      summary: List every open question
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                required: [questions, next]
                properties:
                  questions:
                    type: array
                    items: {$ref: "#/components/schemas/Question", required: [session_id, agent]}
                  next: *text
        default: *error
  /agents:
    get:
      summary: List the agent files that a session may name
      responses:
        "200":
          description: The files.
          content:
            application/json:
              schema:
                required: [agents]
                properties: {agents: {type: array, items: {required: [name, default]}}}
        default: *error
  /agents/detached:
    get:
      summary: List the detached agents
      responses:
        "200":
          description: The agents.
          content:
            application/json:
              schema:
                required: [agents]
                properties: {agents: {type: array, items: {required: [name, run_id, descriptor]}}}
        default: *error
  /agents/detached/{name}:
    get:
      summary: Show a detached agent
      parameters: [*name]
      responses: {"200": *agent, default: *error}
  /agents/detached/{name}/send:
    post:
      summary: Send a detached agent a signal
      parameters: [*name, *key]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [name], properties: {name: {type: string}, payload: {}}}
      responses:
        "200":
          description: It is not delivered if the agent has ended.
          content:
            application/json: {schema: {required: [delivered], properties: {delivered: {type: boolean}}}}
        default: *error
  /agents/detached/{name}/stop:
    post:
      summary: Stop a detached agent
      parameters: [*name]
      responses: {"200": *agent, default: *error}
  /recipes:
    get:
      summary: List the recipes
      responses:
        "200":
          description: The recipes.
          content:
            application/json:
              schema:
                required: [recipes]
                properties:
                  recipes: {type: array, items: {required: [name, agent, schedule, description]}}
        default: *error
  /recipes/{name}/run:
    post:
      summary: Run a recipe now
      parameters: [*name]
      responses:
        "201":
          description: It has ended or paused.
          content: {application/json: {schema: {required: [session_id]}}}
        default: *error

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  responses:
    Error:
      description: Why the request failed.
      content: {application/json: {schema: {required: [error], properties: {error: {type: string}}}}}
    Session:
      description: The session, which may have failed or paused.
      content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}
    Accepted:
      description: The session as it stands, for a request that preferred not to wait.
      content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}
  schemas:
    Create:
      type: object
      anyOf: [{required: [input]}, {required: [call_log]}]
      properties:
        input: {}
        agent: *text
        replay_from: &calls {type: [array, "null"], items: {$ref: "#/components/schemas/Call"}}
        call_log: *calls
        policy_profile: {enum: [untrusted, supervised, null]}
        session_id: *text
        attempt_number: *integer
    Session:
      type: object
      additionalProperties: false
      required: [id, run_id, agent, status, input, output, error, call_count, pending_seq,
                 pending_prompt, pending_details, pending_signal_name, pending_signal_names,
                 pending_signal_deadline, pending_approval, policy_profile, questions, denials,
                 source_change, problem, wake_at]
      properties:
        id: {type: string}
        run_id: {type: string}
        agent: *text
        status: *status
        input: {}
        output: {}
        error: *text
        call_count: {type: integer}
        pending_seq: *integer
        pending_prompt: *text
        pending_details: {}
        pending_signal_name: *text
        pending_signal_names: *names
        pending_signal_deadline: {type: [string, "null"], format: date-time}
        wake_at:
          type: [string, "null"]
          format: date-time
          description: When a paused session's first timer is due.
        pending_approval: {type: [object, "null"], required: [target, args, reason]}
        policy_profile: *text
        questions: {type: array, items: {$ref: "#/components/schemas/Question"}}
        denials: *names
        source_change: *text
        problem: *text
        replayed_from: {type: string}
    Listed:
      type: object
      required: [id, run_id, agent, status, error, created_at, pending_prompt, pending_signal_name,
                 pending_signal_names]
      properties:
        status: *status
        created_at: {type: string, format: date-time}
        pending_signal_names: *names
    Question:
      type: object
      required: [id, kind, seq]
      properties:
        id: {type: string}
        kind: {enum: [input, approval, budget, unknown_outcome, repeat]}
        seq: {type: integer}
        prompt: {type: string}
        choices: *names
        default: {type: string}
        details: {}
        target: {type: string}
        args: {}
        reason: {type: string}
    Call:
      type: object
      required: [seq, function, args, result, duration_ms, timestamp]
      properties:
        seq: {type: integer}
        function: {type: string}
        args: {}
        result: {}
        duration_ms: {type: integer}
        timestamp: {type: string, format: date-time}
        parent_seq: {type: integer}
        error: {type: string}
        token_usage: {type: object, required: [input_tokens, output_tokens]}
    Manifest:
      type: object
      required: [run_id, created_at, call_log_len, abi, policy, entry, modules, pending]
    AgentState:
      type: object
      required: [name, runId, status, restarts, output, error, waitingFor, deadline]
      properties:
        status: {enum: [running, hibernating, paused, completed, failed, stopped]}
