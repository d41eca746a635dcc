-- docs/history.md describes each column.
CREATE TABLE IF NOT EXISTS runs (
    run TEXT PRIMARY KEY, started TEXT, seconds REAL, status TEXT, error TEXT, command TEXT,
    folder TEXT, version TEXT, ranks INTEGER, memory_bytes INTEGER, peak_memory_bytes INTEGER,
    rounds INTEGER, resumed_rounds INTEGER, shuffled_bytes INTEGER, spilled_bytes INTEGER);
CREATE TABLE IF NOT EXISTS parameters (run TEXT, name TEXT, value TEXT);
CREATE TABLE IF NOT EXISTS counters (run TEXT, name TEXT, value NUMERIC);
CREATE TABLE IF NOT EXISTS ranks (run TEXT, rank INTEGER, host TEXT);
CREATE TABLE IF NOT EXISTS stages (
    run TEXT, rank INTEGER, stage INTEGER, action TEXT, round INTEGER, start REAL, stop REAL,
    records INTEGER, sent_bytes INTEGER, spilled_bytes INTEGER);
CREATE TABLE IF NOT EXISTS attempts (
    run TEXT, rank INTEGER, attempt INTEGER, stage INTEGER, split INTEGER, number INTEGER,
    backup INTEGER, start REAL, stop REAL, outcome TEXT, error TEXT);
CREATE TABLE IF NOT EXISTS phases (
    run TEXT, rank INTEGER, stage INTEGER, attempt INTEGER, round INTEGER, phase TEXT, seconds REAL);
CREATE TABLE IF NOT EXISTS checkpoints (run TEXT, rank INTEGER, start REAL, stop REAL, saved REAL);
CREATE TABLE IF NOT EXISTS traffic (run TEXT, sender INTEGER, receiver INTEGER, bytes INTEGER);
CREATE TABLE IF NOT EXISTS memory (run TEXT, rank INTEGER, time REAL, resident_bytes INTEGER);
CREATE TABLE IF NOT EXISTS hosts (
    run TEXT, host TEXT, time REAL, cores INTEGER, cpu REAL, disk_wait REAL, used_bytes INTEGER);
CREATE TABLE IF NOT EXISTS interfaces (
    run TEXT, host TEXT, interface TEXT, time REAL, sent_bytes INTEGER, received_bytes INTEGER);
CREATE TABLE IF NOT EXISTS model (
    run TEXT, name TEXT, round INTEGER, records INTEGER, groups INTEGER, local_words INTEGER,
    aggregate_words INTEGER);
CREATE VIEW IF NOT EXISTS rounds AS
SELECT run, round, start, stop, records, sent_bytes, task_seconds, reduce_seconds
FROM (
    SELECT run, round, min(start) AS start, max(stop) AS stop, sum(records) AS records,
        sum(sent_bytes) AS sent_bytes
    FROM stages WHERE round IS NOT NULL GROUP BY run, round
) LEFT JOIN (
    SELECT run, round, sum(seconds) AS task_seconds,
        total(seconds * (phase IN ('reduce', 'write'))) AS reduce_seconds
    FROM phases WHERE attempt IS NOT NULL GROUP BY run, round
) USING (run, round);
