-- Format 1. Columns named record, meta, closure, spec, kit, digest and payload hold JSON.
-- Times are epoch milliseconds.

CREATE TABLE registrations (id TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;

CREATE TABLE harnesses (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;

-- The files behind the hashes in a condition's instructions and skills.pack, and what setup
-- commands left.
CREATE TABLE contents (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;

CREATE TABLE conditions (
    id TEXT PRIMARY KEY,
    declaration BLOB NOT NULL,          -- conditions/<id>.json
    lock BLOB,                          -- conditions/<id>.lock.json
    locked_harness TEXT,                -- the harness definition's hash when the lock was created
    needs_own_provision INTEGER NOT NULL
) STRICT;

CREATE TABLE experiments (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL,
    record TEXT NOT NULL,
    request_id TEXT UNIQUE,
    request_hash TEXT,
    runs INTEGER NOT NULL DEFAULT 0,
    job TEXT,                           -- the last start that has not become a run
    job_detail TEXT,
    archived INTEGER NOT NULL DEFAULT 0, -- ignored once there is a run
    words TEXT NOT NULL                 -- the searchable text, in lower case
) STRICT;
CREATE INDEX shelved_drafts ON experiments (archived, created_at, id, words) WHERE runs = 0;
CREATE INDEX unstarted_experiments ON experiments (created_at DESC, id) WHERE runs = 0;
CREATE INDEX starting_experiments ON experiments (key) WHERE job = 'running';

CREATE TABLE plans (
    experiment INTEGER PRIMARY KEY REFERENCES experiments,
    file BLOB NOT NULL
) STRICT;

-- Which commit each experiment ran each condition on.
CREATE TABLE pins (
    registry TEXT NOT NULL,
    set_name TEXT NOT NULL,
    condition TEXT NOT NULL,
    commit_id TEXT NOT NULL,
    experiment INTEGER NOT NULL REFERENCES experiments,
    PRIMARY KEY (registry, set_name, condition, commit_id, experiment)
) STRICT, WITHOUT ROWID;

-- A replaced file gets a new key, so keys give the order of modification.
CREATE TABLE analyses (
    key INTEGER PRIMARY KEY,
    experiment INTEGER NOT NULL REFERENCES experiments,
    name TEXT NOT NULL,
    modified_at INTEGER NOT NULL,
    content BLOB NOT NULL,
    UNIQUE (experiment, name)
) STRICT;

-- A run is written in batches. Until the last one sets its number, no reader sees it.
CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    number INTEGER UNIQUE,
    id TEXT NOT NULL UNIQUE,
    experiment INTEGER NOT NULL REFERENCES experiments,
    meta TEXT NOT NULL,
    job TEXT,                           -- null when an outside orchestrator drives it
    job_detail TEXT,
    closure TEXT,
    archived INTEGER NOT NULL DEFAULT 0,
    tokens INTEGER NOT NULL DEFAULT 0,
    max_tokens INTEGER,
    started_at INTEGER NOT NULL,
    shelf TEXT AS (CASE                 -- the list group
        WHEN number IS NULL THEN NULL
        WHEN archived THEN 'archived'
        WHEN closure IS NOT NULL OR job = 'killed' THEN 'finished'
        WHEN job IN ('running', 'stopping') THEN 'running'
        WHEN job IS NULL THEN 'outside'
        ELSE 'waiting' END)
) STRICT;
CREATE INDEX shelved_runs ON runs (shelf, started_at, id, experiment);
CREATE INDEX runs_by_experiment ON runs (experiment, number);
CREATE INDEX live_runs ON runs (key) WHERE job IN ('running', 'stopping');

-- Finds the newest runs of a condition on a set.
CREATE TABLE run_players (
    registry TEXT NOT NULL,
    set_name TEXT NOT NULL,
    condition TEXT NOT NULL,
    run INTEGER NOT NULL REFERENCES runs,
    PRIMARY KEY (registry, set_name, condition, run)
) STRICT, WITHOUT ROWID;

CREATE TABLE run_specs (run INTEGER PRIMARY KEY REFERENCES runs, spec TEXT NOT NULL) STRICT;

CREATE TABLE run_items (
    run INTEGER NOT NULL REFERENCES runs,
    task TEXT NOT NULL,
    cluster TEXT,
    kit TEXT NOT NULL,
    UNIQUE (run, task)
) STRICT;
CREATE INDEX clustered_items ON run_items (run, task, cluster) WHERE cluster IS NOT NULL;

CREATE TABLE run_notes (
    run INTEGER NOT NULL REFERENCES runs,
    ns TEXT NOT NULL,
    payload TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    author TEXT NOT NULL
) STRICT;
CREATE INDEX run_notes_by_run ON run_notes (run);

-- idx counts by task, then condition, then rep, so a task's cells are one range. position is the
-- seeded order.
CREATE TABLE cells (
    run INTEGER NOT NULL REFERENCES runs,
    idx INTEGER NOT NULL,
    id TEXT NOT NULL,
    task TEXT NOT NULL,
    condition TEXT NOT NULL,
    rep INTEGER NOT NULL,
    position INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    state TEXT NOT NULL,
    entered_at INTEGER NOT NULL,
    bucket TEXT NOT NULL,
    outcome TEXT,
    score REAL,
    digest TEXT NOT NULL,
    PRIMARY KEY (run, idx)
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX cells_by_id ON cells (run, id);
CREATE INDEX cells_by_condition ON cells (run, condition, idx);
CREATE INDEX cells_by_bucket ON cells (run, bucket, condition, idx);

CREATE TABLE attempts (
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (run, idx, attempt)
) STRICT;

CREATE TABLE annotations (
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    hash BLOB NOT NULL,                 -- of the namespace and the canonical payload
    ns TEXT NOT NULL,
    payload TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    author TEXT NOT NULL,
    UNIQUE (run, idx, attempt, hash)
) STRICT;

-- Counts, kept current with each change. The row with an empty task sums a condition's other rows.
CREATE TABLE tallies (
    run INTEGER NOT NULL REFERENCES runs,
    task TEXT NOT NULL,
    condition TEXT NOT NULL,
    first_idx INTEGER NOT NULL,
    ready INTEGER NOT NULL,
    active INTEGER NOT NULL DEFAULT 0,
    done INTEGER NOT NULL DEFAULT 0,
    finished INTEGER NOT NULL DEFAULT 0,
    scored INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    passed INTEGER NOT NULL DEFAULT 0,
    score_units INTEGER NOT NULL DEFAULT 0, -- an integer, so that sums are exact
    tokens INTEGER NOT NULL DEFAULT 0,      -- these three sum over the scored cells
    millis INTEGER NOT NULL DEFAULT 0,
    micro_dollars INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,
    changed_at INTEGER NOT NULL,
    PRIMARY KEY (run, task, condition)
) STRICT, WITHOUT ROWID;

-- Small content, by SHA-256. Large content is in the blobs directory.
CREATE TABLE blobs (sha TEXT NOT NULL UNIQUE, content BLOB NOT NULL) STRICT;

-- An entry is written before its operation runs. It has no outcome if the service stopped in
-- between.
CREATE TABLE audit (
    key INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    via TEXT NOT NULL,
    verb TEXT NOT NULL,
    subject TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    outcome TEXT
) STRICT;
