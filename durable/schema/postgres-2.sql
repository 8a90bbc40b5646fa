-- A publication of all tables refuses to update a table that has no replica identity.
ALTER TABLE wheelwork.schema_version REPLICA IDENTITY FULL;

ALTER TABLE wheelwork.timers
    -- Claims in a row that ended without an outcome.
    ADD unfinished_claims smallint NOT NULL DEFAULT 0,
    ADD recurrence text,
    -- A recurring row's lease. Its lease_end is infinity, so that a worker of version 1 leaves it alone.
    ADD recurrence_lease_end timestamptz;

-- The leases of runs whose rows were replaced, cancelled or locked. No row with such a key is claimed.
-- It has no unique index, so that a worker never waits for a user's open transaction.
CREATE TABLE wheelwork.detached_leases (
    kind      text COLLATE "C" NOT NULL,
    key       text COLLATE "C" NOT NULL,
    token     bigint           NOT NULL,
    lease_end timestamptz      NOT NULL
) WITH (vacuum_truncate = false);
ALTER TABLE wheelwork.detached_leases REPLICA IDENTITY FULL;
CREATE INDEX detached_leases_by_end ON wheelwork.detached_leases (lease_end);
CREATE INDEX detached_leases_by_token ON wheelwork.detached_leases (token);

-- Returns the row's new token, which is null. Being strict, it is not called for an unclaimed row.
CREATE FUNCTION wheelwork.detach_lease(kind text, key text, token bigint, lease_end timestamptz)
RETURNS bigint LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO wheelwork.detached_leases VALUES (kind, key, token, lease_end);
    RETURN NULL;
END
$$;

-- An interval is multiplied in floating point, which is exact for whole seconds.
CREATE FUNCTION wheelwork.resolve_deadline(is_absolute boolean, micros bigint)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN is_absolute THEN timestamptz 'epoch' ELSE statement_timestamp() END
           + (micros / 1000000 * interval '1 second' + micros % 1000000 * interval '1 microsecond')
$$;

-- What every way of scheduling calls, after its checks. No kind and key may appear twice. Without
-- `replace` it returns the timers that it stored. `recurrences` is null if none of them recurs.
CREATE FUNCTION wheelwork.schedule_batch(
    kinds text[], keys text[], is_absolute boolean[], micros bigint[], payloads text[],
    recurrences text[], replace boolean
) RETURNS TABLE (stored_kind text, stored_key text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY WITH stored AS (
        INSERT INTO wheelwork.timers AS t (kind, key, due_at, visible_at, payload, recurrence, lease_end)
        SELECT kind, key, deadline, deadline, payload, recurrence,
               CASE WHEN recurrence IS NOT NULL THEN timestamptz 'infinity' END
        FROM (SELECT w.*, wheelwork.resolve_deadline(w.is_absolute, w.micros) AS deadline
              FROM unnest(kinds, keys, is_absolute, micros, payloads, recurrences)
                  AS w (kind, key, is_absolute, micros, payload, recurrence)
              -- So that the deadline is computed once.
              OFFSET 0) w
        ON CONFLICT ON CONSTRAINT timers_pkey DO UPDATE
        SET due_at = excluded.due_at, visible_at = excluded.due_at, payload = excluded.payload,
            recurrence = excluded.recurrence, lease_end = excluded.lease_end,
            recurrence_lease_end = NULL, attempts = 0, unfinished_claims = 0, last_error = NULL,
            token = wheelwork.detach_lease(t.kind, t.key, t.token,
                      CASE t.lease_end WHEN 'infinity' THEN t.recurrence_lease_end ELSE t.lease_end END)
        WHERE t.visible_at IS NULL OR replace AND (t.recurrence = excluded.recurrence) IS NOT TRUE
        RETURNING t.kind, t.key
    )
    SELECT kind COLLATE "default", key COLLATE "default" FROM stored WHERE NOT replace;

    -- A recurring timer that was kept gets the new payload.
    FOR index IN 1 .. coalesce(cardinality(recurrences), 0) LOOP
        UPDATE wheelwork.timers SET payload = payloads[index]
        WHERE kind = kinds[index] AND key = keys[index] AND payload <> payloads[index]
          AND recurrence = recurrences[index];
    END LOOP;
END
$$;

-- Returns the timers that it removed. The table swings between empty and huge faster than its
-- statistics, so the plan is made anew and keeps to the index. A plain `=` on the kind would offer a
-- walk of the whole index in order, and a planner that last saw the table empty takes it.
CREATE FUNCTION wheelwork.cancel_batch(kinds text[], keys text[])
RETURNS TABLE (cancelled_kind text, cancelled_key text) LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
BEGIN
    RETURN QUERY WITH cancelled AS (
        DELETE FROM wheelwork.timers t USING unnest(kinds, keys) AS w (kind, key)
        WHERE t.kind = ANY (ARRAY[w.kind]) AND t.key = w.key
        RETURNING t.kind, t.key,
                  wheelwork.detach_lease(t.kind, t.key, t.token,
                      CASE t.lease_end WHEN 'infinity' THEN t.recurrence_lease_end ELSE t.lease_end END)
    )
    SELECT kind COLLATE "default", key COLLATE "default" FROM cancelled;
END
$$;

-- Removes a timer in the caller's transaction, and says whether there was one.
CREATE OR REPLACE FUNCTION wheelwork.cancel(kind text, key text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT count(*) > 0 FROM wheelwork.cancel_batch(ARRAY[kind], ARRAY[key]));
END
$$;

DROP FUNCTION wheelwork.schedule(text, text, timestamptz, jsonb, boolean);

-- Stores a timer in the caller's transaction, and says whether it did. With `replace => false` a
-- timer that has this kind and key stays, unless it is parked. The type json keeps the payload's text.
CREATE FUNCTION wheelwork.schedule(
    kind text, key text, due_at timestamptz, payload json DEFAULT 'null', replace boolean DEFAULT true
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := least(greatest(due_at, 'epoch'), '9999-01-01 00:00+00');
    body text := coalesce(payload::text, 'null');
    refusal text := CASE
        WHEN num_nulls(kind, key, due_at, replace) > 0 THEN 'only the payload may be null'
        WHEN kind = '' THEN 'the kind is empty'
        WHEN octet_length(kind) > 128 THEN
            format('the kind is %s bytes long, and the limit is 128', octet_length(kind))
        WHEN octet_length(key) > 512 THEN
            format('the key is %s bytes long, and the limit is 512', octet_length(key))
        WHEN octet_length(body) > 65536 THEN
            format('the payload is %s bytes long, and the limit is 65536', octet_length(body))
    END;
BEGIN
    -- Each level takes two brackets. Those inside strings do not count.
    IF refusal IS NULL AND octet_length(body) > 2 * 127 THEN
        SELECT 'the payload nests arrays and objects more than 127 deep' INTO refusal FROM (
            SELECT sum(CASE WHEN bracket IN ('[', '{') THEN 1 ELSE -1 END) OVER (ORDER BY index) AS depth
            FROM unnest(string_to_array(regexp_replace(body, E'"(?:[^"\\\\]|\\\\.)*"|[^][{}"]+', '', 'g'), NULL))
                WITH ORDINALITY AS brackets (bracket, index)
        ) depths WHERE depth > 127 LIMIT 1;
    END IF;
    IF refusal IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'wheelwork.schedule: ' || refusal;
    END IF;
    RETURN (SELECT replace OR count(*) > 0 FROM wheelwork.schedule_batch(
        ARRAY[kind], ARRAY[key], ARRAY[true], ARRAY[(extract(epoch FROM deadline) * 1000000)::bigint],
        ARRAY[body], NULL, replace));
END
$$;

-- The same for a payload that is already jsonb. Its kind is a domain, which ranks below text, so that
-- a literal or an untyped parameter picks the function above and is not ambiguous.
CREATE DOMAIN wheelwork.kind AS text;
CREATE FUNCTION wheelwork.schedule(
    kind wheelwork.kind, key text, due_at timestamptz, payload jsonb, replace boolean DEFAULT true
) RETURNS boolean LANGUAGE sql AS $$
    SELECT wheelwork.schedule(kind::text, key, due_at, payload::json, replace)
$$;

-- A role that may use the timers may use what is new here.
DO $$
DECLARE
    privilege record;
BEGIN
    FOR privilege IN
        SELECT privilege_type AS name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'wheelwork.timers'::regclass
    LOOP
        EXECUTE format('GRANT %s ON wheelwork.detached_leases TO %s', privilege.name, privilege.role);
        EXECUTE format('GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA wheelwork TO %s', privilege.role);
    END LOOP;
END
$$;
