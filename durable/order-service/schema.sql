-- Instances that start together take turns. The lock lasts until the end of this file.
SELECT pg_advisory_xact_lock(hashtext('order-service schema'));

CREATE TABLE IF NOT EXISTS orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cents bigint NOT NULL,
    status text NOT NULL DEFAULT 'unpaid' CHECK (status IN ('unpaid', 'paid', 'expired'))
);

CREATE TABLE IF NOT EXISTS reports (
    due timestamptz PRIMARY KEY,
    total_paid_cents numeric NOT NULL
);
