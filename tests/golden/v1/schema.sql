
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA golden;

CREATE FUNCTION golden.clock() RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$SELECT pg_catalog.clock_timestamp()$$;

CREATE FUNCTION golden.refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN
    RAISE insufficient_privilege USING MESSAGE = pg_catalog.format('%s refused: %s is append-only', TG_OP, TG_TABLE_NAME);
END $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE golden.access_activity (
    credential uuid NOT NULL,
    account text NOT NULL COLLATE pg_catalog."C",
    used_at timestamp with time zone
);

CREATE TABLE golden.access_credentials (
    id uuid NOT NULL,
    account text NOT NULL COLLATE pg_catalog."C",
    principal text NOT NULL COLLATE pg_catalog."C",
    digest bytea NOT NULL,
    expires_at timestamp with time zone,
    issued_at timestamp with time zone NOT NULL,
    revoked_at timestamp with time zone,
    live_until timestamp with time zone
);

CREATE TABLE golden.access_directory (
    "only" boolean NOT NULL,
    revision bigint NOT NULL,
    "position" bigint NOT NULL,
    epoch bigint NOT NULL
);

CREATE TABLE golden.access_snapshots (
    principal text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    tombstone bigint NOT NULL,
    account text COLLATE pg_catalog."C",
    snapshot bytea
);

CREATE TABLE golden.audit_records (
    id uuid NOT NULL,
    at timestamp with time zone NOT NULL,
    transaction uuid NOT NULL,
    origin text COLLATE pg_catalog."C",
    authenticated text NOT NULL COLLATE pg_catalog."C",
    effective text NOT NULL COLLATE pg_catalog."C",
    object text NOT NULL COLLATE pg_catalog."C",
    fingerprint bytea NOT NULL,
    outcome text NOT NULL COLLATE pg_catalog."C",
    metadata text NOT NULL COLLATE pg_catalog."C",
    keep_until timestamp with time zone NOT NULL
);

CREATE TABLE golden.audit_settings (
    trail text NOT NULL COLLATE pg_catalog."C",
    retention bigint NOT NULL
);

CREATE TABLE golden.budget_namespaces (
    namespace text NOT NULL COLLATE pg_catalog."C",
    cap bigint,
    default_cap bigint NOT NULL,
    "window" bigint NOT NULL,
    spent bigint NOT NULL,
    held bigint NOT NULL,
    next_lapse timestamp with time zone
);

CREATE TABLE golden.budget_reservations (
    namespace text NOT NULL COLLATE pg_catalog."C",
    id uuid NOT NULL,
    subject text NOT NULL COLLATE pg_catalog."C",
    estimate bigint NOT NULL,
    time_to_live bigint,
    expires_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone,
    cost bigint,
    forget_at timestamp with time zone
);

CREATE TABLE golden.budget_subjects (
    namespace text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    cap bigint,
    spent bigint NOT NULL,
    held bigint NOT NULL
);

CREATE TABLE golden.fencepost_versions (
    protocol text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    oldest_client bigint NOT NULL
);

CREATE TABLE golden.journal_books (
    journal text NOT NULL COLLATE pg_catalog."C",
    capacity bigint NOT NULL,
    when_full text NOT NULL COLLATE pg_catalog."C",
    max_attempts bigint NOT NULL,
    retention bigint NOT NULL,
    "window" bigint NOT NULL,
    last bigint NOT NULL,
    stored bigint NOT NULL,
    dropped bigint NOT NULL,
    retired bigint NOT NULL,
    kept_through bigint NOT NULL,
    review_after bigint,
    CONSTRAINT last_not_negative CHECK ((last >= 0))
);

CREATE TABLE golden.journal_consumers (
    journal text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    membership text NOT NULL COLLATE pg_catalog."C",
    joined_through bigint NOT NULL,
    fence_floor bigint NOT NULL
);

CREATE TABLE golden.journal_events (
    journal text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    observed_at timestamp with time zone NOT NULL,
    known_until timestamp with time zone NOT NULL,
    fingerprint uuid NOT NULL,
    version bigint NOT NULL,
    payload bytea
);

CREATE TABLE golden.journal_heads (
    journal text NOT NULL COLLATE pg_catalog."C",
    consumer text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    slot bigint NOT NULL,
    "position" bigint NOT NULL,
    version bigint NOT NULL,
    observed_at timestamp with time zone NOT NULL,
    depth bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    due_at timestamp with time zone,
    fence bigint NOT NULL,
    attempts bigint NOT NULL,
    claim uuid,
    reason text COLLATE pg_catalog."C",
    detail text COLLATE pg_catalog."C"
);

CREATE SEQUENCE golden.journal_note_numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE golden.journal_notes (
    journal text NOT NULL COLLATE pg_catalog."C",
    earliest timestamp with time zone NOT NULL,
    number bigint NOT NULL,
    events bytea NOT NULL
);

CREATE TABLE golden.log_events (
    sequence bigint NOT NULL,
    run_from bigint,
    mark text COLLATE pg_catalog."C",
    "position" bigint,
    group_id uuid NOT NULL,
    last boolean NOT NULL,
    published_at timestamp with time zone NOT NULL,
    version bigint NOT NULL,
    payload bytea
);

CREATE TABLE golden.log_gate (
    "only" boolean NOT NULL
);

CREATE TABLE golden.log_head (
    "only" boolean NOT NULL,
    "position" bigint NOT NULL
);

CREATE SEQUENCE golden.log_sequence
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE golden.log_settings (
    "only" boolean NOT NULL,
    "window" bigint NOT NULL,
    trimmed bigint NOT NULL,
    floor bigint NOT NULL
);

CREATE TABLE golden.log_subscribers (
    name text NOT NULL COLLATE pg_catalog."C",
    checkpoint bigint NOT NULL
);

CREATE TABLE golden.queue_messages (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    due_at timestamp with time zone,
    rank bigint NOT NULL,
    fence bigint NOT NULL,
    attempts bigint NOT NULL,
    claim uuid,
    worker text COLLATE pg_catalog."C",
    error text COLLATE pg_catalog."C",
    enqueued_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone,
    forget_at timestamp with time zone,
    fingerprint uuid NOT NULL,
    version bigint NOT NULL,
    payload bytea
);

CREATE TABLE golden.queue_settings (
    queue text NOT NULL COLLATE pg_catalog."C",
    max_attempts bigint NOT NULL,
    retention bigint NOT NULL,
    "window" bigint NOT NULL,
    fence_floor bigint NOT NULL
);

CREATE TABLE golden.quota_accounts (
    account text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    class text NOT NULL COLLATE pg_catalog."C",
    creator_role text NOT NULL COLLATE pg_catalog."C",
    creator text NOT NULL COLLATE pg_catalog."C",
    status_role text NOT NULL COLLATE pg_catalog."C",
    status_by text NOT NULL COLLATE pg_catalog."C",
    divisor bigint NOT NULL,
    minimum bigint NOT NULL,
    longest bigint NOT NULL,
    grace bigint NOT NULL,
    retention bigint NOT NULL,
    schedule bigint,
    period_end timestamp with time zone,
    roll_at timestamp with time zone,
    period bigint NOT NULL,
    fence bigint NOT NULL,
    allowance bigint NOT NULL,
    top_ups bigint NOT NULL,
    deposited bigint NOT NULL,
    overage bigint NOT NULL,
    used bigint NOT NULL,
    loss bigint NOT NULL,
    expired bigint NOT NULL
);

CREATE TABLE golden.quota_leases (
    id uuid NOT NULL,
    fingerprint uuid NOT NULL,
    account text NOT NULL COLLATE pg_catalog."C",
    fence bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    units bigint NOT NULL,
    from_allowance bigint NOT NULL,
    period bigint NOT NULL,
    used bigint NOT NULL,
    credited bigint NOT NULL,
    expired bigint NOT NULL,
    first_loss bigint NOT NULL,
    granted_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    remaining bigint NOT NULL,
    period_end timestamp with time zone,
    reclaim_at timestamp with time zone,
    forget_at timestamp with time zone,
    CONSTRAINT used_at_most_units CHECK ((used <= units))
);

CREATE TABLE golden.quota_rejections (
    id uuid NOT NULL,
    usage bytea NOT NULL,
    reason text NOT NULL COLLATE pg_catalog."C",
    rejected_at timestamp with time zone NOT NULL,
    forget_at timestamp with time zone NOT NULL
);

CREATE TABLE golden.quota_usage (
    id uuid NOT NULL,
    account text NOT NULL COLLATE pg_catalog."C",
    lease uuid,
    fence bigint NOT NULL,
    units bigint NOT NULL,
    occurred_at timestamp with time zone,
    credential uuid,
    revision bytea,
    recorded_at timestamp with time zone NOT NULL,
    forget_at timestamp with time zone NOT NULL
);

CREATE TABLE golden.receipts (
    scope text NOT NULL COLLATE pg_catalog."C",
    id uuid NOT NULL,
    fingerprint uuid NOT NULL,
    result bytea NOT NULL,
    expires_at timestamp with time zone NOT NULL
);

INSERT INTO golden.access_activity VALUES ('fafd6172-f799-cbfb-678a-97825933f003', 'acme', NULL);
INSERT INTO golden.access_activity VALUES ('a83184ed-670a-ac22-c122-ca254caaa1b0', 'acme', NULL);

INSERT INTO golden.access_credentials VALUES ('fafd6172-f799-cbfb-678a-97825933f003', 'acme', 'acme/ci', '\x0707070707070707070707070707070707070707070707070707070707070707', NULL, '2028-01-15 00:00:00+00', NULL, '9999-12-31 23:59:59.999999+00');
INSERT INTO golden.access_credentials VALUES ('a83184ed-670a-ac22-c122-ca254caaa1b0', 'acme', 'acme/old', '\x0707070707070707070707070707070707070707070707070707070707070707', NULL, '2028-01-15 00:00:00+00', '2028-01-15 00:00:00+00', NULL);

INSERT INTO golden.access_directory VALUES (true, 3, 3, 0);

INSERT INTO golden.access_snapshots VALUES ('acme/ci', 1, 0, 'acme', '\x7b2267656e65726174696f6e223a312c227465726d73223a7b226163636f756e74223a2261636d65222c2263726564656e7469616c223a2266616664363137322d663739392d636266622d363738612d393738323539333366303033222c2276616c69645f756e74696c223a313833343039393230303030303030302c22737461747573223a22616374697665222c22636c617373223a2261737375726564222c226d6f6465223a22737472696374222c227065726d697373696f6e73223a302c226c696d697473223a7b226974656d73223a343239343936373239352c226275727374223a393232333337323033363835343737353830372c227065725f7365636f6e64223a393232333337323033363835343737353830377d2c22636f737473223a7b22736561726368223a7b226d696e696d756d223a302c226669786564223a302c22776569676874223a327d7d2c227265766973696f6e223a5b302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c305d7d2c22627564676574223a7b2272656d61696e696e67223a31313433302c22706572696f645f656e64223a313833323937363030303030303030307d7d');
INSERT INTO golden.access_snapshots VALUES ('acme/old', 2, 1, NULL, NULL);
INSERT INTO golden.access_snapshots VALUES ('acme/removed', 3, 1, NULL, NULL);

INSERT INTO golden.audit_records VALUES ('52548834-90f2-79b7-eb5a-7c68ef6b7284', '2028-01-15 00:00:00+00', '52548834-90f2-79b7-eb5a-7c68ef6b7284', NULL, 'support', 'billing', 'order/17', '\x1d630127108f1feaf1f7beee59b66dd679daf712a441f3d0a39ee9ea0f2b7a95', 'refunded', '{"ticket":4821}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('fafd6172-f799-cbfb-678a-97825933f003', '2028-01-15 00:00:00+00', 'fafd6172-f799-cbfb-678a-97825933f003', NULL, 'support', 'support', 'order/18', '\x2374d91794b79f4fb4ec9587d2cf00aecc4f9953fab3ed1dd12ab147a0b721f9', 'refused', '{}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('5044301e-118d-eb3a-c9b4-c234a95240a4', '2028-01-15 00:00:00+00', '5044301e-118d-eb3a-c9b4-c234a95240a4', 'quota', 'billing', 'billing', 'account/acme', '\xadf13418e6a47dda1305552ced68949583ae9e8d1b94ecb1391a659f82a5a19d', 'create', '{"after":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":null,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"before":null,"role":"operator"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('cb17624c-24be-33d9-717f-3a3ab2518002', '2028-01-15 00:00:00+00', 'cb17624c-24be-33d9-717f-3a3ab2518002', 'quota', 'billing', 'billing', 'account/acme', '\x9ca4296365f8e6fadb2881e095727980a4677bbcd918bc4001318ac8410e8102', 'set_schedule', '{"after":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"before":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":null,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"role":"operator"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('c3b9cf16-8c7b-535b-4c32-21c579b66a43', '2028-01-15 00:00:00+00', 'c3b9cf16-8c7b-535b-4c32-21c579b66a43', 'quota', 'billing', 'billing', 'account/acme', '\xd37804966d777112c627072c0af9870b04da83b46c869ba41de2274a56dd6dad', 'set_policy', '{"after":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"before":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"role":"operator"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('f2c6a96e-2aeb-97eb-f3c7-c5a837bf3335', '2028-01-15 00:00:00+00', 'f2c6a96e-2aeb-97eb-f3c7-c5a837bf3335', 'quota', 'billing', 'billing', 'account/acme', '\xc129d894b1f89ffe003931ed1713c27ea0e9c3fdebf040444eee8576f44f205d', 'set_class', '{"after":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"before":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"role":"operator"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('bb0cb635-7368-b6c3-c3dd-797fc91fa92a', '2028-01-15 00:00:00+00', 'bb0cb635-7368-b6c3-c3dd-797fc91fa92a', 'quota', 'billing', 'billing', 'account/acme', '\x3a60bd118002e9daea241ddf564fdc9965c732abb8219ef4881c4f1347898fb9', 'set_status', '{"after":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"before":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"role":"operator"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('10aed233-0bea-159e-c4e1-0c0d6a217d1a', '2028-01-15 00:00:00+00', '10aed233-0bea-159e-c4e1-0c0d6a217d1a', 'quota', 'billing', 'billing', 'account/acme', '\xd05ae2bb56578a299ff65e59d1d8934f6393626b857438062009fc9511924663', 'deposit', '{"after":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10500,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10500,"used":0},"before":{"allowance":0,"class":"assured","created_by":{"name":"billing","role":"operator"},"deposited":10000,"expired":0,"loss":0,"overage":0,"period_end":null,"policy":{"divisor":2,"grace":30000000,"longest":300000000,"minimum":1,"retention":3024000000000},"schedule":1000,"status":"active","status_by":{"name":"billing","role":"operator"},"top_ups":10000,"used":0},"role":"operator"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('14268468-558f-3418-f059-263fbf86142b', '2028-01-15 00:00:00+00', '14268468-558f-3418-f059-263fbf86142b', 'access', 'console', 'console', 'principal/acme/ci', '\x1f469f7f793c495afe1da1fee4560ee66a055ca1474210cd75e2268d9490b9e7', 'issue', '{"account":"acme","expires_at":null,"id":"fafd6172-f799-cbfb-678a-97825933f003"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('f7145bed-c8cd-54eb-eed6-02f95b9f422e', '2028-01-15 00:00:00+00', 'f7145bed-c8cd-54eb-eed6-02f95b9f422e', 'access', 'console', 'console', 'principal/acme/old', '\x42890fdc664eda0d2dc79380f3b80eee0773c7ef3a76bf42e12a95fad98aa804', 'issue', '{"account":"acme","expires_at":null,"id":"a83184ed-670a-ac22-c122-ca254caaa1b0"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('6e36b00a-6125-ff87-dd0f-2a36172f2c08', '2028-01-15 00:00:00+00', '6e36b00a-6125-ff87-dd0f-2a36172f2c08', 'access', 'console', 'console', 'principal/acme/ci', '\x3f5d8ffb6dd1e2db062a59494849ec98fb33729fbabfdb0f1e5b49b0f5f475ad', 'publish', '{"account":"acme","generation":1}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('6792d2ab-5426-3db2-fc7f-75571f1de8a1', '2028-01-15 00:00:00+00', '6792d2ab-5426-3db2-fc7f-75571f1de8a1', 'access', 'console', 'console', 'principal/acme/old', '\xf3fdc2bfa6b097e7c30746b60c48b175e8bd2997498c096df0adc7fcc6ebf1b5', 'revoke', '{"account":"acme","generation":1,"id":"a83184ed-670a-ac22-c122-ca254caaa1b0"}', '2029-02-18 00:00:00+00');
INSERT INTO golden.audit_records VALUES ('f0c79d6b-e16d-9d3d-f2cd-2ce776a27889', '2028-01-15 00:00:00+00', 'f0c79d6b-e16d-9d3d-f2cd-2ce776a27889', 'access', 'console', 'console', 'principal/acme/removed', '\x44a5a4ecd0a1b7a83cdab2cc0eed9b0d68e89d8871c68d6fb4633d5a081a9881', 'remove', '{"generation":1}', '2029-02-18 00:00:00+00');

INSERT INTO golden.audit_settings VALUES ('audit', 34560000000000);

INSERT INTO golden.budget_namespaces VALUES ('tokens', 9000, 1000, 172800000000, 157, 800, '2028-01-15 00:05:00+00');

INSERT INTO golden.budget_reservations VALUES ('tokens', 'fafd6172-f799-cbfb-678a-97825933f003', 'tenant', 100, 300000000, '2028-01-15 00:05:00+00', '2028-01-15 00:05:00+00', NULL, NULL);
INSERT INTO golden.budget_reservations VALUES ('tokens', 'd82eb53c-afee-6846-3f7c-7873e609b2c1', 'large', 700, 300000000, '2028-01-15 00:05:00+00', '2028-01-15 00:05:00+00', NULL, NULL);
INSERT INTO golden.budget_reservations VALUES ('tokens', 'c2543113-7f4f-af9d-07c6-2368b8cfa9d9', 'tenant', 200, 300000000, '2028-01-15 00:05:00+00', NULL, 150, '2028-01-17 00:00:00+00');
INSERT INTO golden.budget_reservations VALUES ('tokens', '5a029f77-dcfd-5a92-ebcf-a2c5b841f956', 'tenant', 0, NULL, '2028-01-15 00:00:00+00', NULL, 7, '2028-01-17 00:00:00+00');

INSERT INTO golden.budget_subjects VALUES ('tokens', 'large', 5000, 0, 700);
INSERT INTO golden.budget_subjects VALUES ('tokens', 'tenant', NULL, 157, 100);

INSERT INTO golden.fencepost_versions VALUES ('audit', 1, 1);
INSERT INTO golden.fencepost_versions VALUES ('log', 1, 1);
INSERT INTO golden.fencepost_versions VALUES ('budget', 1, 1);
INSERT INTO golden.fencepost_versions VALUES ('quota', 1, 1);
INSERT INTO golden.fencepost_versions VALUES ('access', 1, 1);
INSERT INTO golden.fencepost_versions VALUES ('journal', 1, 1);
INSERT INTO golden.fencepost_versions VALUES ('queue', 1, 1);

INSERT INTO golden.journal_books VALUES ('usage', 100, 'refuse', 8, 86400000000, 86400000000, 6, 6, 0, 0, 0, NULL);

INSERT INTO golden.journal_consumers VALUES ('usage', 'billing', 'active', 0, 0);

INSERT INTO golden.journal_events VALUES ('usage', 1, 'acknowledged', 'a', '2028-01-15 00:00:00+00', '2028-01-16 00:00:00+00', '19bd002f-4ea2-2cd0-144a-d4cb5cf260c4', 1, '\x61636b6e6f776c6564676564');
INSERT INTO golden.journal_events VALUES ('usage', 2, 'quarantined', 'b', '2028-01-15 00:00:00+00', '2028-01-16 00:00:00+00', 'd7264e0c-cb4c-2aea-a491-2f07e8102483', 1, '\x71756172616e74696e6564');
INSERT INTO golden.journal_events VALUES ('usage', 3, 'relinquished', 'c', '2028-01-15 00:00:00+00', '2028-01-16 00:00:00+00', '1a2c91f3-d3bc-627d-8068-f3100fe954c3', 1, '\x72656c696e71756973686564');
INSERT INTO golden.journal_events VALUES ('usage', 4, 'leased', 'd', '2028-01-15 00:00:00+00', '2028-01-16 00:00:00+00', 'b2ea5e53-e425-d825-0edb-2cc79a5bb003', 1, '\x6c6561736564');
INSERT INTO golden.journal_events VALUES ('usage', 5, 'purged', 'e', '2028-01-15 00:00:00+00', '2028-01-16 00:00:00+00', 'b3c3747e-956c-4e4e-b51e-0640b3b4183f', 1, '\x707572676564');
INSERT INTO golden.journal_events VALUES ('usage', 6, '0b0e7c52-6f0a-4c53-9d3e-5a1f6f1c2d01', 'a', '2028-01-15 00:00:00+00', '2028-01-16 00:00:00+00', '2b2d4931-7777-5b70-99c8-2a419faf9dd9', 1, '\x30623065376335322d366630612d346335332d396433652d356131663666316332643031');

INSERT INTO golden.journal_heads VALUES ('usage', 'billing', 'd', 0, 4, 1, '2028-01-15 00:00:00+00', 1, 'leased', '2028-01-15 00:01:00+00', 1, 1, '824d744c-5a2e-d906-82a5-5b2376d6b63d', NULL, NULL);
INSERT INTO golden.journal_heads VALUES ('usage', 'billing', 'a', 0, 6, 1, '2028-01-15 00:00:00+00', 1, 'ready', '1970-01-01 00:00:00+00', 0, 0, NULL, NULL, NULL);
INSERT INTO golden.journal_heads VALUES ('usage', 'billing', 'b', 2, 2, 1, '2028-01-15 00:00:00+00', 1, 'quarantined', NULL, 1, 1, NULL, 'rejected', 'no such tenant');
INSERT INTO golden.journal_heads VALUES ('usage', 'billing', 'c', 0, 3, 1, '2028-01-15 00:00:00+00', 1, 'relinquished', '2028-01-15 00:01:00+00', 1, 0, NULL, NULL, NULL);
INSERT INTO golden.journal_heads VALUES ('usage', 'billing', 'e', 5, 5, 1, '2028-01-15 00:00:00+00', 1, 'purged', NULL, 1, 1, NULL, NULL, NULL);

INSERT INTO golden.journal_notes VALUES ('usage', '2028-01-15 00:00:00+00', 1, '\x000681bf000f40000000000000000001');
INSERT INTO golden.journal_notes VALUES ('usage', '2028-01-15 00:00:00+00', 2, '\x000681bf000f40000000000000000005');

INSERT INTO golden.log_events VALUES (1, NULL, NULL, 1, '20f2403b-ed35-9830-b483-ffbb6fbf599a', true, '2028-01-15 00:00:00+00', 1, '\x6669727374');
INSERT INTO golden.log_events VALUES (2, NULL, NULL, 2, '54cf575c-5b4a-4bdb-ea97-d4bdd4c8dbad', false, '2028-01-15 00:00:00+00', 1, '\x7365636f6e64');
INSERT INTO golden.log_events VALUES (3, NULL, NULL, 3, '54cf575c-5b4a-4bdb-ea97-d4bdd4c8dbad', true, '2028-01-15 00:00:00+00', 1, '\x7468697264');
INSERT INTO golden.log_events VALUES (4, NULL, NULL, 4, 'fafd6172-f799-cbfb-678a-97825933f003', true, '2028-01-15 00:00:00+00', 1, '\x666f75727468');

INSERT INTO golden.log_gate VALUES (true);

INSERT INTO golden.log_head VALUES (true, 4);

INSERT INTO golden.log_settings VALUES (true, 172800000000, 0, 0);

INSERT INTO golden.log_subscribers VALUES ('totals', 1);

INSERT INTO golden.queue_messages VALUES ('mail', 'completed', 'completed', NULL, 0, 1, 1, NULL, 'worker', NULL, '2028-01-15 00:00:00+00', '2028-01-15 00:00:00+00', NULL, '43f29388-8e58-1fd6-07be-f0c3d329dfad', 1, '\x636f6d706c65746564200020c3a9');
INSERT INTO golden.queue_messages VALUES ('mail', 'dead', 'dead', NULL, 0, 2, 2, NULL, 'worker', 'second failure', '2028-01-15 00:00:00+00', '2028-01-15 00:00:00+00', NULL, 'ec608d81-356c-1492-3aa0-92805df1d472', 1, '\x64656164200020c3a9');
INSERT INTO golden.queue_messages VALUES ('mail', 'purged', 'dead', NULL, 0, 2, 2, NULL, 'worker', NULL, '2028-01-15 00:00:00+00', NULL, '2028-01-16 00:00:00+00', '8a12492f-50d3-ef53-9cda-d944821c0f47', 1, NULL);
INSERT INTO golden.queue_messages VALUES ('mail', 'claimed', 'claimed', '2028-01-15 00:02:00+00', 0, 1, 1, 'f1c24fc8-980d-cd2a-a524-974ebaa97c1c', 'worker', NULL, '2028-01-15 00:00:00+00', NULL, NULL, '78412edd-87d4-d69a-f9ea-b52d34b0887c', 1, '\x636c61696d6564200020c3a9');
INSERT INTO golden.queue_messages VALUES ('mail', 'released', 'pending', '2028-01-15 01:00:00+00', 0, 1, 0, NULL, 'worker', NULL, '2028-01-15 00:00:00+00', NULL, NULL, '76b72c3c-3e02-9260-d48e-28b163e94f5f', 1, '\x72656c6561736564200020c3a9');
INSERT INTO golden.queue_messages VALUES ('mail', 'redriven', 'pending', '2028-01-15 00:00:00+00', 0, 2, 0, NULL, 'worker', 'second failure', '2028-01-15 00:00:00+00', NULL, NULL, '0ed70fa6-3244-e9d4-cdf6-13608888df21', 1, '\x726564726976656e200020c3a9');
INSERT INTO golden.queue_messages VALUES ('mail', '0b0e7c52-6f0a-4c53-9d3e-5a1f6f1c2d01', 'pending', '2028-01-15 00:00:00+00', 0, 0, 0, NULL, NULL, NULL, '2028-01-15 00:00:00+00', NULL, NULL, '4d02b617-e306-6bcf-70af-70c8a5753854', 1, '\x30623065376335322d366630612d346335332d396433652d356131663666316332643031200020c3a9');

INSERT INTO golden.queue_settings VALUES ('mail', 2, 2592000000000, 86400000000, 0);

INSERT INTO golden.quota_accounts VALUES ('acme', 'active', 'assured', 'operator', 'billing', 'operator', 'billing', 2, 1, 300000000, 30000000, 3024000000000, 1000, '2028-02-01 00:00:00+00', '2028-02-01 00:00:00+00', 1, 4, 660, 10500, 11500, 5, 35, 40, 0);

INSERT INTO golden.quota_leases VALUES ('3b99b68c-a365-ce18-e077-7c138f9cdc7d', 'e38dc94a-d31b-81ea-fc31-4e780bdead2e', 'acme', 2, 'released', 100, 100, 1, 0, 60, 0, 40, '2028-01-15 00:00:00+00', '2028-01-15 00:01:00+00', 11500, '2028-02-01 00:00:00+00', NULL, '2028-02-19 00:00:00+00');
INSERT INTO golden.quota_leases VALUES ('49f38231-692e-2eec-d5b8-e0f54604de5e', '9b6680a7-9547-e4ff-4acc-80ab26945eb1', 'acme', 3, 'consolidated', 100, 100, 1, 0, 100, 0, 0, '2028-01-15 00:00:00+00', '2028-01-15 00:01:00+00', 11500, '2028-02-01 00:00:00+00', NULL, '2028-02-19 00:00:00+00');
INSERT INTO golden.quota_leases VALUES ('7e2a924c-3756-dfe2-1cf3-5cb3af610e2a', '66f695dc-f040-1bd2-ef8d-b803216ad235', 'acme', 4, 'active', 200, 200, 1, 0, 0, 0, 0, '2028-01-15 00:00:00+00', '2028-01-15 00:01:00+00', 11460, '2028-02-01 00:00:00+00', '2028-01-15 00:01:30+00', NULL);
INSERT INTO golden.quota_leases VALUES ('c2543113-7f4f-af9d-07c6-2368b8cfa9d9', 'c5126eda-cbf8-f29e-76a9-24eb11ebcf1b', 'acme', 1, 'active', 100, 100, 1, 30, 0, 0, 0, '2028-01-15 00:00:00+00', '2028-01-15 00:01:00+00', 11500, '2028-02-01 00:00:00+00', '2028-01-15 00:01:30+00', NULL);

INSERT INTO golden.quota_rejections VALUES ('10bebca1-ac5f-6aa6-bfc6-8922a3aed358', '\x7b226964223a2233333365343162622d633331362d373237612d353935612d343666393331653036623532222c226163636f756e74223a2261636d65222c22736f75726365223a7b226c65617365223a7b226964223a2263323534333131332d376634662d616639642d303763362d323336386238636661396439222c2266656e6365223a317d7d2c22756e697473223a313030307d', 'too_much', '2028-01-15 00:00:00+00', '2028-02-19 00:00:00+00');

INSERT INTO golden.quota_usage VALUES ('6fd98c26-f0fe-8e4e-e5b9-94acaf43e0f0', 'acme', NULL, 0, 5, NULL, NULL, NULL, '2028-01-15 00:00:00+00', '2028-02-19 00:00:00+00');
INSERT INTO golden.quota_usage VALUES ('fafd6172-f799-cbfb-678a-97825933f003', 'acme', 'c2543113-7f4f-af9d-07c6-2368b8cfa9d9', 1, 30, NULL, NULL, NULL, '2028-01-15 00:00:00+00', '2028-02-19 00:00:00+00');

INSERT INTO golden.receipts VALUES ('queue/mail', '54bb5dce-131c-1ed8-1195-9edd35c5b177', 'c6c27124-e3fe-c909-2502-3ed04cf0831f', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', 'e6e2ee6b-c7f8-e38a-971d-ad08cd39f941', 'e74c150d-6e67-5d99-834c-890af597ce28', '\x7b2270656e64696e67223a7b22617661696c61626c655f6174223a313833313530373230303030303030307d7d', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', 'c7b2589f-7c73-8d61-4784-d4dcf6842c78', '10c5fc57-ed44-b76f-42be-12a59431564d', '\x226465616422', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', 'c0119396-b0d3-b6f1-cce4-c96a25ad704f', '6724a945-79f3-b607-fa2d-7b6c1ea285e6', '\x7b2270656e64696e67223a7b22617661696c61626c655f6174223a313833313530373230303030303030307d7d', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', '63839508-daee-3660-2c04-e2c65c1785f3', '2ad083c8-8b78-5917-3a96-4440f62fd05c', '\x226465616422', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', '19420c40-6021-a98a-96e6-c9a0c99ba4f7', 'b1323a43-7b95-06e2-742a-f813129e1137', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', 'ed955b1c-2336-36f9-f4d8-6b3b90043282', '915eda8f-4a24-7f56-8056-0d3388a16af4', '\x7b22636c61696d6564223a7b22657870697265735f6174223a313833313530373332303030303030307d7d', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', '04574721-a2f3-a035-37c5-5a4d2dfcdd7d', '75052c8a-cf84-5bdd-e1ef-d66ab9583eab', '\x7b2270656e64696e67223a7b22617661696c61626c655f6174223a313833313531303830303030303030307d7d', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', '1dd90346-bd8d-3270-7123-0d872bc2582f', '5f0c1fd2-c5ba-945d-1829-3a9970fba7da', '\x7b2270656e64696e67223a7b22617661696c61626c655f6174223a313833313530373230303030303030307d7d', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', '9e118fd6-c000-3617-3f18-5a6b69b03544', '921232d2-2812-8d81-8cdb-0e74dc77eec4', '\x226465616422', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('queue/mail', '0c5f5424-35d9-4cc1-f73e-2ae41e250b8b', '1a278f63-3e4a-3cdd-ed0e-e85d08469b11', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('journal/usage', '20c8af0d-4b69-b9b9-aa9c-e68c69acdefe', 'd99ced5d-0266-a54f-979f-c623833796f4', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('journal/usage', '0818d2ef-f9cd-9b21-3460-e42ae8f88778', 'ae8069cb-c79f-3e99-d5eb-10c2e35401bf', '\x74727565', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('journal/usage', '29168b44-0a47-8ea5-f24e-d73e64a76320', 'b39710d5-97b9-4921-fe7f-d1f31bb07450', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('journal/usage', '3b0acd34-b124-601f-ee40-c2cb3d371b8e', 'b98fb778-8733-d116-8125-67bd074a32b0', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('journal/usage', 'e707b88e-15a7-645b-040c-89b1be95fbc1', '4d6e6d99-b1cb-e58c-c64c-35fa3be84fc4', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('journal/usage', '8bd7a724-8f8c-15f5-5497-a652d504b8ea', '1e7f9474-4660-f632-4f32-9fd1320fe144', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('log/manage', '8883aa5a-7262-a683-b9fc-fafe9db61a26', '757649e8-75b7-4e00-94eb-0d4795509c37', '\x74727565', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('log/manage', '719e3d55-8ecb-b6b0-2b42-2883928acda0', 'f42b1275-194d-3c81-9976-5ccc02671e74', '\x74727565', '2028-01-17 00:00:00+00');
INSERT INTO golden.receipts VALUES ('log', '20f2403b-ed35-9830-b483-ffbb6fbf599a', '8ea20bce-c177-7851-124a-f1188991334f', '\x5b315d', '2028-01-17 00:00:00+00');
INSERT INTO golden.receipts VALUES ('log', '54cf575c-5b4a-4bdb-ea97-d4bdd4c8dbad', '44b25bdc-2466-45ca-79c2-48cb0f5b81fc', '\x5b322c335d', '2028-01-17 00:00:00+00');
INSERT INTO golden.receipts VALUES ('log', 'fafd6172-f799-cbfb-678a-97825933f003', '7caa4059-3ea1-48b6-e596-8bf235936fff', '\x5b345d', '2028-01-17 00:00:00+00');
INSERT INTO golden.receipts VALUES ('audit', '690693d4-d8a6-13dc-305e-e8089293b258', '10b5701a-7d50-d73e-1b02-1118af6e873d', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('budget/tokens', '0c55a0cd-fc21-6a75-be33-0ecbed5fd262', 'd739849a-7f0b-934e-9a3f-87370475a05d', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('budget/tokens', '8b8f15cd-99db-104e-4ec3-a77c6bc81406', 'e0723a6e-771e-f539-fe36-488ce7543f20', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('budget/tokens', '9f07be2f-86c7-94f5-e083-c355a004547c', '5d78d3e6-07e3-a0b3-a1fb-e5461acd8f06', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('budget/tokens', '391b51bf-9802-1d21-276e-ff1e5dbb2613', '99f89fc9-55a4-e3ee-78ad-104d53556aa7', '\x6e756c6c', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('quota/acme', '35aa75f2-6ef5-aa73-51c5-88b00b4c43e9', 'a168756f-8aa8-b0ad-ee83-f31cff8bccb1', '\x7b226265666f7265223a6e756c6c2c226166746572223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a6e756c6c2c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c2272657075626c6973686564223a302c22756e7265616461626c65223a5b5d7d', '2028-02-19 00:00:00+00');
INSERT INTO golden.receipts VALUES ('quota/acme', 'f41de3aa-26c8-7acc-26ea-21dc7554d292', '185a4a08-aaa5-3d51-71f0-74384f9f006a', '\x7b226265666f7265223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a6e756c6c2c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c226166746572223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c2272657075626c6973686564223a302c22756e7265616461626c65223a5b5d7d', '2028-02-19 00:00:00+00');
INSERT INTO golden.receipts VALUES ('quota/acme', '526ecb83-9ae5-cf79-a145-2eb470648710', '9acb36c3-5bb8-9af4-e40f-dccab535e933', '\x7b226265666f7265223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c226166746572223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c2272657075626c6973686564223a302c22756e7265616461626c65223a5b5d7d', '2028-02-19 00:00:00+00');
INSERT INTO golden.receipts VALUES ('quota/acme', '69d20e72-43c7-a519-3614-f4eb0299d04e', '9d43ca4a-80a2-f4a5-e7b6-ddbce92308ea', '\x7b226265666f7265223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c226166746572223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c2272657075626c6973686564223a302c22756e7265616461626c65223a5b5d7d', '2028-02-19 00:00:00+00');
INSERT INTO golden.receipts VALUES ('quota/acme', '22b4b8b9-d77e-4542-b92d-514bea28571b', '8aded4db-aed9-4d1c-d28e-bd11e64ec200', '\x7b226265666f7265223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c226166746572223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c2272657075626c6973686564223a302c22756e7265616461626c65223a5b5d7d', '2028-02-19 00:00:00+00');
INSERT INTO golden.receipts VALUES ('quota/acme', 'fafd6172-f799-cbfb-678a-97825933f003', '7b0242bd-0e78-f87a-285d-65ae1d408913', '\x7b226265666f7265223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303030302c226465706f7369746564223a31303030302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c226166746572223a7b22737461747573223a22616374697665222c22636c617373223a2261737375726564222c22637265617465645f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c227374617475735f6279223a7b22726f6c65223a226f70657261746f72222c226e616d65223a2262696c6c696e67227d2c22706f6c696379223a7b2264697669736f72223a322c226d696e696d756d223a312c226c6f6e67657374223a3330303030303030302c226772616365223a33303030303030302c22726574656e74696f6e223a333032343030303030303030307d2c227363686564756c65223a313030302c22706572696f645f656e64223a6e756c6c2c22616c6c6f77616e6365223a302c22746f705f757073223a31303530302c226465706f7369746564223a31303530302c226f766572616765223a302c2275736564223a302c226c6f7373223a302c2265787069726564223a307d2c2272657075626c6973686564223a302c22756e7265616461626c65223a5b5d7d', '2028-02-19 00:00:00+00');
INSERT INTO golden.receipts VALUES ('access', '82ee015c-9aa7-1502-588a-e4435d518814', '7360f142-5396-84d5-ead4-6207ecf89191', '\x7b2267656e65726174696f6e223a312c227465726d73223a7b226163636f756e74223a2261636d65222c2263726564656e7469616c223a2266616664363137322d663739392d636266622d363738612d393738323539333366303033222c2276616c69645f756e74696c223a313833343039393230303030303030302c22737461747573223a22616374697665222c22636c617373223a2261737375726564222c226d6f6465223a22737472696374222c227065726d697373696f6e73223a302c226c696d697473223a7b226974656d73223a343239343936373239352c226275727374223a393232333337323033363835343737353830372c227065725f7365636f6e64223a393232333337323033363835343737353830377d2c22636f737473223a7b22736561726368223a7b226d696e696d756d223a302c226669786564223a302c22776569676874223a327d7d2c227265766973696f6e223a5b302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c302c305d7d2c22627564676574223a7b2272656d61696e696e67223a31313433302c22706572696f645f656e64223a313833323937363030303030303030307d7d', '2028-01-16 00:00:00+00');
INSERT INTO golden.receipts VALUES ('access', '9338bbc5-8aa4-3f3f-96f1-52de588fe615', '4364170f-3c7c-1c92-14bd-5702fec85521', '\x31', '2028-01-16 00:00:00+00');

SELECT pg_catalog.setval('golden.journal_note_numbers', 2, true);

SELECT pg_catalog.setval('golden.log_sequence', 4, true);

ALTER TABLE ONLY golden.access_activity
    ADD CONSTRAINT access_activity_key PRIMARY KEY (credential);

ALTER TABLE ONLY golden.access_credentials
    ADD CONSTRAINT access_credentials_key PRIMARY KEY (id);

ALTER TABLE ONLY golden.access_directory
    ADD CONSTRAINT access_directory_key PRIMARY KEY ("only");

ALTER TABLE ONLY golden.access_snapshots
    ADD CONSTRAINT access_snapshots_key PRIMARY KEY (principal);

ALTER TABLE ONLY golden.audit_records
    ADD CONSTRAINT audit_records_key PRIMARY KEY (id);

ALTER TABLE ONLY golden.audit_settings
    ADD CONSTRAINT audit_settings_key PRIMARY KEY (trail);

ALTER TABLE ONLY golden.budget_namespaces
    ADD CONSTRAINT budget_namespaces_key PRIMARY KEY (namespace);

ALTER TABLE ONLY golden.budget_reservations
    ADD CONSTRAINT budget_reservations_key PRIMARY KEY (namespace, id);

ALTER TABLE ONLY golden.budget_subjects
    ADD CONSTRAINT budget_subjects_key PRIMARY KEY (namespace, subject);

ALTER TABLE ONLY golden.fencepost_versions
    ADD CONSTRAINT fencepost_versions_key PRIMARY KEY (protocol);

ALTER TABLE ONLY golden.journal_books
    ADD CONSTRAINT journal_books_key PRIMARY KEY (journal);

ALTER TABLE ONLY golden.journal_consumers
    ADD CONSTRAINT journal_consumers_key PRIMARY KEY (journal, name);

ALTER TABLE ONLY golden.journal_events
    ADD CONSTRAINT journal_events_key PRIMARY KEY (journal, "position");

ALTER TABLE ONLY golden.journal_heads
    ADD CONSTRAINT journal_heads_key PRIMARY KEY (journal, consumer, key, slot);

ALTER TABLE ONLY golden.journal_notes
    ADD CONSTRAINT journal_notes_key PRIMARY KEY (journal, earliest, number);

ALTER TABLE ONLY golden.log_events
    ADD CONSTRAINT log_events_key PRIMARY KEY (sequence);

ALTER TABLE ONLY golden.log_gate
    ADD CONSTRAINT log_gate_key PRIMARY KEY ("only");

ALTER TABLE ONLY golden.log_head
    ADD CONSTRAINT log_head_key PRIMARY KEY ("only");

ALTER TABLE ONLY golden.log_settings
    ADD CONSTRAINT log_settings_key PRIMARY KEY ("only");

ALTER TABLE ONLY golden.log_subscribers
    ADD CONSTRAINT log_subscribers_key PRIMARY KEY (name);

ALTER TABLE ONLY golden.queue_messages
    ADD CONSTRAINT queue_messages_key PRIMARY KEY (queue, key);

ALTER TABLE ONLY golden.queue_settings
    ADD CONSTRAINT queue_settings_key PRIMARY KEY (queue);

ALTER TABLE ONLY golden.quota_accounts
    ADD CONSTRAINT quota_accounts_key PRIMARY KEY (account);

ALTER TABLE ONLY golden.quota_leases
    ADD CONSTRAINT quota_leases_key PRIMARY KEY (id);

ALTER TABLE ONLY golden.quota_rejections
    ADD CONSTRAINT quota_rejections_key PRIMARY KEY (id);

ALTER TABLE ONLY golden.quota_usage
    ADD CONSTRAINT quota_usage_key PRIMARY KEY (id);

ALTER TABLE ONLY golden.receipts
    ADD CONSTRAINT receipts_key PRIMARY KEY (scope, id);

CREATE INDEX access_credentials_live ON golden.access_credentials USING btree (account, live_until, id) WHERE (num_nulls(account, live_until) = 0);

CREATE INDEX access_credentials_of_account ON golden.access_credentials USING btree (account, id) WHERE (num_nulls(account) = 0);

CREATE UNIQUE INDEX access_credentials_principal ON golden.access_credentials USING btree (principal) WHERE (num_nulls(principal) = 0);

CREATE INDEX access_snapshots_changed ON golden.access_snapshots USING btree ("position", principal) WHERE (num_nulls("position") = 0);

CREATE INDEX access_snapshots_of_account ON golden.access_snapshots USING btree (account, principal) WHERE (num_nulls(account) = 0);

CREATE INDEX audit_records_expiry ON golden.audit_records USING btree (keep_until, id) WHERE (num_nulls(keep_until) = 0);

CREATE INDEX audit_records_object ON golden.audit_records USING btree (object, at, id) WHERE (num_nulls(object, at) = 0);

CREATE INDEX audit_records_time ON golden.audit_records USING btree (at, id) WHERE (num_nulls(at) = 0);

CREATE INDEX budget_reservations_due ON golden.budget_reservations USING btree (namespace, due_at, id) WHERE (num_nulls(namespace, due_at) = 0);

CREATE INDEX budget_reservations_ended ON golden.budget_reservations USING btree (forget_at, namespace, id) WHERE (num_nulls(forget_at) = 0);

CREATE UNIQUE INDEX journal_events_id ON golden.journal_events USING btree (journal, id) WHERE (num_nulls(journal, id) = 0);

CREATE INDEX journal_events_of_key ON golden.journal_events USING btree (journal, key, "position") WHERE (num_nulls(journal, key, "position") = 0);

CREATE INDEX journal_heads_due ON golden.journal_heads USING btree (journal, consumer, version, due_at, "position", key, slot) WHERE (num_nulls(journal, consumer, version, due_at, "position") = 0);

CREATE INDEX journal_heads_quarantine ON golden.journal_heads USING btree (journal, consumer, "position", reason, key, slot) WHERE (num_nulls(journal, consumer, "position", reason) = 0);

CREATE UNIQUE INDEX log_events_logged ON golden.log_events USING btree ("position") WHERE (num_nulls("position") = 0);

CREATE INDEX log_events_marked ON golden.log_events USING btree (mark, sequence) WHERE (num_nulls(mark) = 0);

CREATE INDEX log_subscribers_slowest ON golden.log_subscribers USING btree (checkpoint, name) WHERE (num_nulls(checkpoint) = 0);

CREATE INDEX queue_messages_due ON golden.queue_messages USING btree (queue, due_at, rank, key) WHERE (num_nulls(queue, due_at, rank) = 0);

CREATE INDEX queue_messages_ended ON golden.queue_messages USING btree (queue, state, ended_at, key) WHERE (num_nulls(queue, state, ended_at) = 0);

CREATE INDEX queue_messages_removed ON golden.queue_messages USING btree (queue, forget_at, key) WHERE (num_nulls(queue, forget_at) = 0);

CREATE INDEX quota_accounts_roll ON golden.quota_accounts USING btree (roll_at, account) WHERE (num_nulls(roll_at) = 0);

CREATE INDEX quota_leases_active ON golden.quota_leases USING btree (account, reclaim_at, id) WHERE (num_nulls(account, reclaim_at) = 0);

CREATE INDEX quota_leases_due ON golden.quota_leases USING btree (reclaim_at, id) WHERE (num_nulls(reclaim_at) = 0);

CREATE INDEX quota_leases_settled ON golden.quota_leases USING btree (forget_at, id) WHERE (num_nulls(forget_at) = 0);

CREATE INDEX quota_rejections_expiry ON golden.quota_rejections USING btree (forget_at, id) WHERE (num_nulls(forget_at) = 0);

CREATE INDEX quota_rejections_time ON golden.quota_rejections USING btree (rejected_at, id) WHERE (num_nulls(rejected_at) = 0);

CREATE INDEX quota_usage_expiry ON golden.quota_usage USING btree (forget_at, id) WHERE (num_nulls(forget_at) = 0);

CREATE INDEX receipts_expiry ON golden.receipts USING btree (expires_at, scope, id) WHERE (num_nulls(expires_at) = 0);

CREATE TRIGGER refuse_delete BEFORE DELETE ON golden.audit_records FOR EACH ROW WHEN (((golden.clock() < old.keep_until) IS NOT FALSE)) EXECUTE FUNCTION golden.refuse_change();

CREATE TRIGGER refuse_truncate BEFORE TRUNCATE ON golden.audit_records FOR EACH STATEMENT EXECUTE FUNCTION golden.refuse_change();

CREATE TRIGGER refuse_update BEFORE UPDATE ON golden.audit_records FOR EACH ROW EXECUTE FUNCTION golden.refuse_change();

