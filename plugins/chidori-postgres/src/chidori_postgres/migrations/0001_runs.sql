-- readable from: 1

-- A process that holds leases. They all lapse together, when this row is deleted.
CREATE TABLE holders (
    id bigint PRIMARY KEY,
    -- Raised at each reconnection, which shuts out a statement still on its way from the last.
    connection integer NOT NULL,
    name text NOT NULL,
    lease interval NOT NULL,
    expires timestamptz NOT NULL
);

CREATE TABLE runs (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    holder bigint,
    created float8 NOT NULL,
    status text NOT NULL,
    asks boolean NOT NULL,
    -- In Unix seconds: when the run needs a driver, and how often it was offered to one in vain.
    due float8,
    offers integer NOT NULL DEFAULT 0,
    active timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX runs_held ON runs (holder) WHERE holder IS NOT NULL;
CREATE INDEX runs_due ON runs (due) WHERE holder IS NULL AND due IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, created, id);
CREATE INDEX runs_asking ON runs (created, id) WHERE asks;
CREATE INDEX runs_by_activity ON runs (active);

-- A journal is its pieces, joined in the order of the byte at which each starts.
CREATE TABLE journal (
    run bigint NOT NULL,
    start bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (run, start)
);

CREATE TABLE derived (
    run bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    name text NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (run, name)
);

CREATE TABLE mail (
    run bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    id text COLLATE "C" NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (run, id)
);

CREATE TABLE sources (digest text PRIMARY KEY, content bytea NOT NULL);

CREATE TABLE documents (
    kind text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (kind, name)
);

-- An index cannot hold a long key, so it holds the key's head and digest.
CREATE TABLE entries (
    "table" text COLLATE "C" NOT NULL,
    head bytea NOT NULL,
    digest bytea NOT NULL,
    key bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY ("table", head, digest)
);

CREATE FUNCTION journal_length(run_key bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT start + octet_length(data) FROM journal
         WHERE run = run_key ORDER BY start DESC LIMIT 1),
        0
    )
$$;

-- When a run that is let go is due. Never in the past, where claims have looked already.
CREATE FUNCTION due_once_free(due float8) RETURNS float8 LANGUAGE sql AS $$
    SELECT float8larger(due, date_part('epoch', clock_timestamp()))
$$;

-- Frees the runs of a holder, and tells the others.
CREATE FUNCTION depart(gone bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM holders WHERE id = gone;
    UPDATE runs SET holder = NULL, due = due_once_free(due) WHERE holder = gone;
    SELECT pg_notify(current_schema(), 'departed');
$$;

-- While the database was down nobody could renew, so each holder first gets its time again.
CREATE FUNCTION has_lapsed(holder holders) RETURNS boolean LANGUAGE sql AS $$
    SELECT greatest(holder.expires, pg_postmaster_start_time() + holder.lease) < clock_timestamp()
$$;

CREATE FUNCTION reap(me bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone bigint;
BEGIN
    FOR gone IN
        SELECT id FROM holders WHERE id <> me AND has_lapsed(holders) FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM depart(gone);
    END LOOP;
END
$$;

CREATE TYPE label AS (created float8, status text, asks boolean, due float8);

-- What one lease has to write. Applying it twice is the same as applying it once.
CREATE TYPE change AS (
    id text,
    start bigint,
    data bytea,
    label label,
    opening text,  -- 'create' or 'acquire'
    closing text,  -- 'release' or 'delete'
    active float8,
    cut bigint,
    names text[],
    contents bytea[],
    read_mail text[]
);

-- Returns NULL if the holder has lapsed. Else, for each change: -1 if there is no such run,
-- -2 if it is another's, the journal's length if it was acquired, or else the run's key.
-- Changes come in the order of their ids, so that two batches cannot deadlock.
CREATE FUNCTION write_batch(
    me bigint, my_connection integer, changes change[], notices text[], soon float8
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    c change;
    run_key bigint;
    run_holder bigint;
    run_due float8;
    outcomes bigint[] := '{}';
BEGIN
    -- The fence. Nobody can delete this row until the batch is in.
    PERFORM FROM holders WHERE id = me AND connection = my_connection FOR SHARE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    FOREACH c IN ARRAY changes LOOP
        IF c.opening = 'create' THEN
            INSERT INTO runs (id, holder, created, status, asks, due)
            VALUES (c.id, me, (c.label).created, (c.label).status, (c.label).asks, (c.label).due)
            ON CONFLICT DO NOTHING;
            c.label := NULL;
        ELSIF c.opening = 'acquire' THEN
            UPDATE runs SET holder = me WHERE id = c.id AND holder IS NULL;
        END IF;
        SELECT key, holder INTO run_key, run_holder FROM runs WHERE id = c.id;
        IF run_holder IS DISTINCT FROM me THEN
            outcomes := outcomes || CASE WHEN FOUND THEN -2 ELSE -1 END::bigint;
            CONTINUE;
        ELSIF c.opening = 'acquire' THEN
            outcomes := outcomes || journal_length(run_key);
        ELSE
            outcomes := outcomes || run_key;
        END IF;
        IF c.cut IS NOT NULL THEN
            DELETE FROM journal WHERE run = run_key AND start >= c.cut;
            UPDATE journal SET data = substr(data, 1, (c.cut - start)::integer)
            WHERE run = run_key AND start + octet_length(data) > c.cut;
        END IF;
        IF c.data IS NOT NULL THEN
            INSERT INTO journal VALUES (run_key, c.start, c.data) ON CONFLICT DO NOTHING;
        END IF;
        IF c.names IS NOT NULL THEN
            FOR i IN 1 .. cardinality(c.names) LOOP
                IF c.contents[i] IS NULL THEN
                    DELETE FROM derived WHERE run = run_key AND name = c.names[i];
                ELSE
                    INSERT INTO derived VALUES (run_key, c.names[i], c.contents[i])
                    ON CONFLICT (run, name) DO UPDATE SET content = excluded.content;
                END IF;
            END LOOP;
        END IF;
        IF c.read_mail IS NOT NULL THEN
            DELETE FROM mail WHERE run = run_key AND id = ANY (c.read_mail);
        END IF;
        IF (c.label).status IS NOT NULL THEN
            UPDATE runs SET created = (c.label).created, status = (c.label).status,
                asks = (c.label).asks, due = (c.label).due, offers = 0, active = clock_timestamp()
            WHERE key = run_key;
        END IF;
        IF c.active IS NOT NULL THEN
            UPDATE runs SET active = to_timestamp(c.active) WHERE key = run_key;
        END IF;
        IF c.closing = 'release' THEN
            UPDATE runs SET holder = NULL, due = due_once_free(due) WHERE key = run_key
            RETURNING due INTO run_due;
            IF run_due < extract(epoch FROM clock_timestamp()) + soon THEN
                PERFORM pg_notify(current_schema(), 'due');
            END IF;
        ELSIF c.closing = 'delete' THEN
            DELETE FROM journal WHERE run = run_key;
            DELETE FROM runs WHERE key = run_key;
        END IF;
    END LOOP;
    IF notices IS NOT NULL THEN
        PERFORM pg_notify(current_schema(), notice) FROM unnest(notices) AS notice;
    END IF;
    RETURN outcomes;
END
$$;
