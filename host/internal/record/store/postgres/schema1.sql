-- Version 1 of the schema. Rows are only ever added, except in "derived".

CREATE SCHEMA sealhost;

CREATE TABLE sealhost.about (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version  integer NOT NULL CHECK (version > 0),
    id       text    NOT NULL DEFAULT gen_random_uuid()
);
INSERT INTO sealhost.about (version) VALUES (1);

-- A log is its volumes of the highest generation. A new generation begins when
-- the log is resumed after a loss; the older ones stay as they were.
CREATE TABLE sealhost.volumes (
    id         integer     GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    log        text        NOT NULL CHECK (log IN ('chain', 'ledger')),
    generation integer     NOT NULL DEFAULT 0,
    kind       text        NOT NULL CHECK (kind IN ('live', 'archive', 'branch')),
    origin     text        NOT NULL,
    created    timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX ON sealhost.volumes (log, generation) WHERE kind = 'live';
CREATE UNIQUE INDEX ON sealhost.volumes (log, generation, origin) WHERE kind = 'archive';

-- A line has no newline, and starts at the byte that it would in a file. So two
-- lines cannot follow the same one.
CREATE TABLE sealhost.lines (
    volume integer NOT NULL,
    start  bigint  NOT NULL,
    line   bytea   NOT NULL,
    PRIMARY KEY (volume, start)
);

CREATE TABLE sealhost.checkpoints (
    id     bigint  GENERATED ALWAYS AS IDENTITY,
    volume integer NOT NULL REFERENCES sealhost.volumes,
    size   bigint  NOT NULL,
    name   text    COLLATE "C" NOT NULL,
    note   bytea   NOT NULL,
    PRIMARY KEY (volume, name)
);
CREATE INDEX ON sealhost.checkpoints (volume, size, id);

-- The RFC 3161 reply for the checkpoint with that name.
CREATE TABLE sealhost.stamps (
    volume integer NOT NULL,
    name   text    COLLATE "C" NOT NULL,
    stamp  bytea   NOT NULL,
    PRIMARY KEY (volume, name)
);

-- Heads that a replica has seen, and then found missing. They stop the others.
CREATE TABLE sealhost.marks (
    volume integer NOT NULL REFERENCES sealhost.volumes,
    size   bigint  NOT NULL,
    bytes  bigint  NOT NULL,
    hash   bytea   NOT NULL CHECK (octet_length(hash) = 32),
    PRIMARY KEY (volume, size, hash)
);

-- An identity's keyring is its row with the highest id.
CREATE TABLE sealhost.keyrings (
    id         bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    identity   text        COLLATE "C" NOT NULL,
    keyring    bytea,
    public_key bytea,
    created    timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON sealhost.keyrings (identity, id);

-- Caches, which are checked before use and can be rebuilt.
CREATE TABLE sealhost.derived (
    volume integer NOT NULL,
    name   text    COLLATE "C" NOT NULL,
    data   bytea   NOT NULL,
    PRIMARY KEY (volume, name)
);
ALTER TABLE sealhost.derived ALTER data SET STORAGE EXTERNAL;

-- The statements of the signing path are functions. The server then keeps their
-- plans, also behind a pooler that keeps no prepared statements. A plan that was
-- made while a table was small would read all of it for ever, so the functions
-- that read a growing table allow only index scans. Those that append calls have
-- its search_path, since each change of that makes a plan anew.

-- find returns a volume's id: the given one, or else that of the log's archive
-- with the given origin, or else that of its live volume.
CREATE FUNCTION sealhost.find(of_log text, of_origin text, given integer) RETURNS integer
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    live sealhost.volumes;
BEGIN
    IF given <> 0 THEN
        RETURN given;
    END IF;
    SELECT * INTO live FROM sealhost.volumes WHERE log = of_log AND kind = 'live' ORDER BY generation DESC LIMIT 1;
    IF of_origin = '' THEN
        RETURN live.id;
    END IF;
    RETURN (SELECT id FROM sealhost.volumes
        WHERE log = of_log AND generation = live.generation AND kind = 'archive' AND origin = of_origin);
END $$;

CREATE FUNCTION sealhost.size(of_volume integer) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce((SELECT start + octet_length(line) + 1 FROM sealhost.lines
        WHERE volume = of_volume ORDER BY start DESC LIMIT 1), 0);
END $$;

-- read returns the lines that touch the bytes from low up to high.
CREATE FUNCTION sealhost.read(of_volume integer, low bigint, high bigint, OUT starts bigint[], OUT lines bytea[])
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    low := coalesce((SELECT start FROM sealhost.lines WHERE volume = of_volume AND start <= low ORDER BY start DESC LIMIT 1), 0);
    SELECT array_agg(l.start), array_agg(l.line) INTO starts, lines
    FROM (SELECT start, line FROM sealhost.lines WHERE volume = of_volume AND start BETWEEN low AND high ORDER BY start) l;
END $$;

-- keys_stamp changes whenever a keyring does.
CREATE FUNCTION sealhost.keys_stamp() RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN coalesce((SELECT id || ' ' || extract(epoch FROM created) FROM sealhost.keyrings ORDER BY id DESC LIMIT 1), '');
END $$;

-- look returns in one answer all that a reader or a writer needs first. The lines
-- begin a little before the byte known, or before the end if that is far from it.
CREATE FUNCTION sealhost.look(of_volume integer, known bigint,
    OUT version integer, OUT keys_stamp text, OUT id integer, OUT generation integer, OUT origin text, OUT size bigint,
    OUT covered bigint, OUT marked boolean, OUT low bigint, OUT starts bigint[], OUT lines bytea[])
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    SELECT coalesce((SELECT a.version FROM sealhost.about a), 0), coalesce(v.id, 0), coalesce(v.generation, -1), coalesce(v.origin, ''),
        coalesce((SELECT max(c.size) FROM sealhost.checkpoints c WHERE c.volume = of_volume), 0),
        EXISTS (SELECT FROM sealhost.marks m WHERE m.volume = of_volume)
    INTO version, id, generation, origin, covered, marked
    FROM (SELECT) one LEFT JOIN sealhost.volumes v ON v.id = of_volume;
    keys_stamp := sealhost.keys_stamp();
    size := sealhost.size(of_volume);
    low := greatest(CASE WHEN known > 0 AND known BETWEEN size - 1048576 AND size THEN known ELSE size END - 5120, 0);
    SELECT r.starts, r.lines INTO starts, lines FROM sealhost.read(of_volume, low, size) r;
END $$;

-- durable makes sure that this transaction's commit cannot be lost.
CREATE FUNCTION sealhost.durable() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true);
    IF current_setting('fsync') <> 'on' THEN
        RAISE 'it runs with fsync = off, so a crash could lose entries' USING HINT = 'set fsync = on';
    END IF;
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE 'it is read-only, as a standby is' USING HINT = 'connect to the primary; with several hosts, add target_session_attrs=read-write';
    END IF;
    IF EXISTS (SELECT FROM pg_class WHERE relpersistence <> 'p' AND oid IN ('sealhost.volumes'::regclass,
            'sealhost.lines'::regclass, 'sealhost.checkpoints'::regclass, 'sealhost.stamps'::regclass,
            'sealhost.marks'::regclass, 'sealhost.keyrings'::regclass)) THEN
        RAISE 'a table of the record is unlogged, so a crash would empty it' USING HINT = 'as its owner: ALTER TABLE ... SET LOGGED';
    END IF;
END $$;

-- take waits for a log's lock, which lasts as long as the transaction. The server
-- ends the session of a holder that falls silent.
CREATE FUNCTION sealhost.take(lock_class integer, lock_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM sealhost.durable(), set_config('idle_in_transaction_session_timeout', '3s', true), set_config('lock_timeout', '3500ms', true);
    PERFORM pg_advisory_xact_lock(lock_class, lock_id);
END $$;

-- append is the signing role's only way to write lines. They go at the end of a
-- live volume, or of one that this transaction has made.
CREATE FUNCTION sealhost.append(of_volume integer, at_byte bigint, added bytea[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF at_byte IS DISTINCT FROM sealhost.size(of_volume) OR NOT EXISTS (SELECT FROM sealhost.volumes v
            WHERE v.id = of_volume AND (v.created = now() OR v.id = sealhost.find(v.log, '', 0))) THEN
        RAISE 'the lines do not follow the end of a live volume';
    END IF;
    INSERT INTO sealhost.lines (volume, start, line)
    SELECT of_volume, at_byte + sum(octet_length(a.line) + 1) OVER (ORDER BY a.n) - octet_length(a.line) - 1, a.line
    FROM unnest(added) WITH ORDINALITY a (line, n);
END $$;
