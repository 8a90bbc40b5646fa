-- Claims in a row that ended without an outcome.
ALTER TABLE timers ADD unfinished_claims INTEGER NOT NULL DEFAULT 0;
ALTER TABLE timers ADD recurrence TEXT;
-- A recurring row's lease. Its lease_end is never, so that a worker of version 1 leaves it alone.
ALTER TABLE timers ADD recurrence_lease_end INTEGER;

-- The leases of runs whose rows were replaced or cancelled. No row with such a key is claimed.
CREATE TABLE detached_leases (
    kind      TEXT    NOT NULL,
    key       TEXT    NOT NULL,
    token     INTEGER NOT NULL,
    lease_end INTEGER NOT NULL,
    PRIMARY KEY (kind, key, token)
) STRICT, WITHOUT ROWID;
