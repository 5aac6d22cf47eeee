-- Names are BLOBs, because a file's name need not be UTF-8. Times are seconds since the epoch.

CREATE TABLE documents (
    token     TEXT PRIMARY KEY,   -- Also names its folder in the spool and its temporary files.
    door      TEXT NOT NULL,
    name      BLOB NOT NULL,
    archive   TEXT REFERENCES documents ON DELETE CASCADE,
    arrived   REAL NOT NULL,
    size      INTEGER NOT NULL,
    state     TEXT NOT NULL CHECK (state IN ('reading', 'delivering', 'done', 'failed')),
    sha256    TEXT,
    openings  INTEGER NOT NULL,   -- How often we began to open it, and died.
    error     TEXT,
    stem      BLOB,               -- The name of its results, recorded before they are written.
    name_key  BLOB,               -- Equal for names that would clash on a share.
    published INTEGER NOT NULL,
    pages     INTEGER,
    flagged   INTEGER NOT NULL,   -- How many of its pages carry a flag.
    file_flags TEXT NOT NULL,     -- Those that apply to every page, with spaces between.
    recipe    TEXT,               -- With sha256, where its text is in `pages`.
    suffix    TEXT,               -- Of the last of its results to appear.
    finished  REAL
);
CREATE INDEX documents_by_name_key ON documents (door, name_key);
CREATE INDEX documents_by_archive ON documents (archive) WHERE archive IS NOT NULL;
CREATE INDEX documents_by_state ON documents (state, finished);
CREATE INDEX documents_by_content ON documents (sha256);

CREATE TABLE pages (
    sha256   TEXT NOT NULL,
    recipe   TEXT NOT NULL,
    number   INTEGER NOT NULL,
    only_for TEXT REFERENCES documents ON DELETE CASCADE,  -- Set on a result that no other document may reuse.
    read_at  REAL NOT NULL,
    result   TEXT NOT NULL        -- JSON.
);
CREATE INDEX pages_by_content ON pages (sha256, recipe);
CREATE INDEX pages_by_age ON pages (read_at);
CREATE INDEX pages_by_owner ON pages (only_for) WHERE only_for IS NOT NULL;

-- Originals that stay in their inbox, and must not be read again.
CREATE TABLE kept (
    door          TEXT NOT NULL,
    name          BLOB NOT NULL,
    size          INTEGER NOT NULL,
    mtime_ns      INTEGER NOT NULL,
    ctime_ns      INTEGER NOT NULL,
    sha256        TEXT,           -- NULL if it could not be copied.
    failed_as     BLOB,           -- Its path under failed/, if it did.
    missing_since REAL,
    PRIMARY KEY (door, name)
) WITHOUT ROWID;
CREATE INDEX kept_by_failure ON kept (door, failed_as) WHERE failed_as IS NOT NULL;

-- The inboxes as the service last ran them, so that other commands need only the state folder.
CREATE TABLE inboxes (
    name   TEXT PRIMARY KEY,
    path   BLOB NOT NULL,
    failed BLOB NOT NULL,
    keeps  INTEGER NOT NULL
);

-- Webhook calls that have not been answered yet. They outlive the record of their document.
CREATE TABLE announcements (
    token TEXT PRIMARY KEY,
    body  BLOB NOT NULL,
    made  REAL NOT NULL,
    tries INTEGER NOT NULL,
    due   REAL NOT NULL
);
CREATE INDEX announcements_by_due ON announcements (due);
