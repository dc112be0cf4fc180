-- Grows the rows that `Database::fill_tables` wrote to $count valid rows in each large table.
SET search_path = $schema;
CREATE TEMPORARY VIEW numbers AS
    SELECT n, md5(n::text)::uuid AS id, 'name' || n AS name FROM generate_series(1, $count) n;

INSERT INTO log_events (sequence, position, group_id, last, published_at, version, payload)
    SELECT $count + 1 - n, n, id, true, now(), 1, 'event' FROM numbers;
INSERT INTO log_head VALUES (true, $count);
SELECT setval('log_sequence', $count);

-- All events have one ordering key, and the consumer has acknowledged the first two.
INSERT INTO journal_events
        (journal, position, id, key, observed_at, known_until, fingerprint, version, payload)
    SELECT journal, n, name, key, observed_at, known_until, fingerprint, version, payload
    FROM journal_events, numbers WHERE n > 1;
UPDATE journal_books SET last = $count, stored = $count, capacity = $count;
UPDATE journal_heads SET position = 3, depth = $count - 2;
INSERT INTO journal_notes (journal, earliest, number, events)
    SELECT 'usage', now(), n, int8send(0) || int8send(n) FROM generate_series(1, 2) n;

INSERT INTO budget_namespaces (namespace, default_cap, "window", spent, held, next_lapse)
    VALUES ('app', 10, 1000000, $count, $count, now());
INSERT INTO budget_subjects (namespace, subject, spent, held) SELECT 'app', name, 1, 1 FROM numbers;
INSERT INTO budget_reservations (namespace, id, subject, estimate, expires_at, due_at)
    SELECT 'app', id, name, 1, now(), now() FROM numbers;

INSERT INTO quota_leases (id, fingerprint, account, fence, state, units, from_allowance, period,
        used, credited, expired, first_loss, granted_at, expires_at, remaining, forget_at)
    SELECT id, id, 'acme', n, 'released', 1, 0, 0, 0, 1, 0, 0, now(), now(), 0, now() FROM numbers;
UPDATE quota_accounts SET fence = $count;
INSERT INTO quota_usage (id, account, fence, units, recorded_at, forget_at)
    SELECT id, 'acme', 0, 1, now(), now() FROM numbers;

INSERT INTO access_credentials (id, account, principal, digest, issued_at, revoked_at)
    SELECT id, 'acme', name, sha256(''), now(), now() FROM numbers;
INSERT INTO access_activity (credential, account) SELECT id, 'acme' FROM numbers;
INSERT INTO access_snapshots (principal, position, tombstone) SELECT name, n, 1 FROM numbers;
DELETE FROM access_directory;
INSERT INTO access_directory VALUES (true, 2 * $count, $count, 0);
