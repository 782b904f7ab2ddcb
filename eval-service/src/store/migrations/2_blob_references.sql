-- Format 2. Which blobs each stored record references. `BlobOwner` defines the owner strings.
-- sha has no index of its own: it would cost every write a random page, and only a prune, which
-- scans the table once, searches by it.
CREATE TABLE blob_references (
    owner TEXT NOT NULL,
    sha TEXT NOT NULL,
    PRIMARY KEY (owner, sha)
) STRICT, WITHOUT ROWID;
