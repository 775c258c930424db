"""The tables of a gallery's SQLite database. Their names are part of the file format."""

NO_CAMERA = 0  # the camera id of sightings that have no camera

# Even with secure_delete, SQLite leaves stale copies of the rows that it moves between pages. All personal data is
# therefore in `contents`, whose rows never move: they are appended, and later overwritten with zeros in place.
# A small page size keeps the cost of a write proportional to the data that changes.
FORMAT_2_SCHEMA = f"""
PRAGMA page_size = 1024;
BEGIN;
CREATE TABLE about (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE fitted (name TEXT UNIQUE, content BLOB);
CREATE TABLE folders (id INTEGER PRIMARY KEY, path BLOB UNIQUE);
CREATE TABLE sources (id INTEGER PRIMARY KEY, path BLOB UNIQUE, kind TEXT, camera TEXT, start REAL);
CREATE TABLE cameras (id INTEGER PRIMARY KEY, name TEXT UNIQUE, sightings INTEGER DEFAULT 0);
CREATE TABLE centres (camera INTEGER PRIMARY KEY, sightings INTEGER, vector BLOB);
CREATE TABLE contents (
    id INTEGER PRIMARY KEY, folder INTEGER, name BLOB, track BLOB, vector BLOB, thumbnail BLOB, clip BLOB
);
CREATE TABLE sightings (
    id INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER, track_key BLOB, camera INTEGER,
    time REAL, until REAL, pictures INTEGER, content INTEGER, clip INTEGER
);
CREATE INDEX sightings_by_source ON sightings (source, track_key);
CREATE INDEX sightings_by_camera ON sightings (camera);
CREATE TABLE pictures (
    folder INTEGER, name_key BLOB, key BLOB, sighting INTEGER, content INTEGER,
    time REAL, size INTEGER, modified INTEGER, changed INTEGER, PRIMARY KEY (folder, name_key, key)
) WITHOUT ROWID;
CREATE INDEX pictures_by_key ON pictures (key);
CREATE INDEX pictures_by_sighting ON pictures (sighting);
CREATE TABLE videos (source INTEGER PRIMARY KEY, about TEXT);
CREATE TABLE scans (source INTEGER PRIMARY KEY, state BLOB);
CREATE TABLE superseded (sighting INTEGER PRIMARY KEY);
CREATE TABLE removed (key BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE stale (sighting INTEGER PRIMARY KEY);

INSERT INTO cameras (id) VALUES ({NO_CAMERA});
CREATE TRIGGER added AFTER INSERT ON sightings BEGIN
    UPDATE cameras SET sightings = sightings + 1 WHERE id = new.camera;
    INSERT OR IGNORE INTO stale VALUES (new.id);
END;
CREATE TRIGGER edited AFTER UPDATE ON sightings BEGIN
    UPDATE cameras SET sightings = sightings - 1 WHERE id = old.camera;
    UPDATE cameras SET sightings = sightings + 1 WHERE id = new.camera;
    INSERT OR IGNORE INTO stale VALUES (new.id);
END;
CREATE TRIGGER dropped AFTER DELETE ON sightings BEGIN
    UPDATE cameras SET sightings = sightings - 1 WHERE id = old.camera;
    INSERT OR IGNORE INTO stale VALUES (old.id);
END;
COMMIT;
"""

# What format 3 adds. A format-2 database is read through temporary views and tables that are built from these.
# By table: the name, type and default of each column.
ADDED_COLUMNS = {
    "sightings": [("time_source", "TEXT", "'unknown'")],
    "pictures": [
        ("time_source", "TEXT", "'unknown'"),
        ("video", "INTEGER", "NULL"),  # for a crop that was scanned from a video, the source id of that video
        ("segment", "BLOB", "NULL"),  # and the key of its tracklet
        ("superseded", "INTEGER", "0"),  # whether it is from the scan before the video's unfinished one
    ],
    "sources": [("replaced", "INTEGER", "0")],  # whether another recording has taken the video's path
}
ADDED_TABLES = {
    "aliases": "(id INTEGER PRIMARY KEY, sighting INTEGER)",  # the ids of sightings that were merged into another
    "camera_rules": "(id INTEGER PRIMARY KEY, path BLOB, camera TEXT, inferred TEXT)",
    "camera_aliases": "(alias TEXT, camera TEXT)",
    "camera_corrections": "(camera TEXT, clock_offset REAL, rotation INTEGER)",
}

# The statements that convert format 2 to format 3. `sources` is rebuilt, because its paths are no longer unique.
FORMAT_3_UPGRADE = "".join(
    [
        """
        CREATE TABLE new_sources (id INTEGER PRIMARY KEY, path BLOB, kind TEXT, camera TEXT, start REAL);
        INSERT INTO new_sources SELECT * FROM sources;
        DROP TABLE sources;
        ALTER TABLE new_sources RENAME TO sources;
        """,
        *(
            f"ALTER TABLE {table} ADD COLUMN {name} {column_type} DEFAULT {default};"
            for table, columns in ADDED_COLUMNS.items()
            for name, column_type, default in columns
        ),
        *(f"CREATE TABLE {table} {definition};" for table, definition in ADDED_TABLES.items()),
        """
        UPDATE pictures SET
            (video, segment) = (SELECT source, track_key FROM sightings WHERE id = sighting),
            superseded = sighting IN (SELECT sighting FROM superseded)
        WHERE sighting IN (SELECT id FROM sightings WHERE clip IS NOT NULL AND source IN (SELECT source FROM videos));
        DROP TABLE superseded;
        CREATE UNIQUE INDEX sources_by_path ON sources (path) WHERE NOT replaced;
        CREATE INDEX pictures_by_video ON pictures (video) WHERE video IS NOT NULL;
        CREATE INDEX aliases_by_sighting ON aliases (sighting);
        """,
    ]
)
SCHEMA = f"{FORMAT_2_SCHEMA} BEGIN; {FORMAT_3_UPGRADE} COMMIT;"
HAS_FORMAT_3_QUERY = "SELECT 1 FROM main.sqlite_master WHERE name = 'aliases'"


def list_format_2_view_statements() -> list[str]:
    """Return the statements that make a format-2 database look like format 3 to one connection, without a write."""
    statements = [f"CREATE TEMP TABLE {table} {definition}" for table, definition in ADDED_TABLES.items()]
    for table, columns in ADDED_COLUMNS.items():
        defaults = ", ".join(f"{default} AS {name}" for name, _, default in columns)
        statements.append(f"CREATE TEMP VIEW {table} AS SELECT *, {defaults} FROM main.{table}")
    return statements
