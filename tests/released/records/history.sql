-- The empty history.db that the release makes.
PRAGMA application_id = 2003333732;
PRAGMA user_version = 1;
CREATE TABLE "readings" ("time" REAL, "meter" TEXT, "watts" REAL);
CREATE INDEX "idx_readings_time" ON "readings" ("time");
CREATE TABLE "samples" ("time" REAL, "seconds" REAL, "office" REAL, "cluster" REAL, "uncontrolled" REAL, "running" REAL, "limit_watts" REAL, "work" REAL);
CREATE INDEX "idx_samples_time" ON "samples" ("time");
CREATE TABLE "minutes" ("time" INTEGER PRIMARY KEY, "seconds" REAL, "office" REAL, "cluster" REAL, "uncontrolled" REAL, "running" REAL, "limit_watts" REAL, "top" REAL, "work" REAL);
CREATE TABLE "quarters" ("time" INTEGER PRIMARY KEY, "seconds" REAL, "office" REAL, "cluster" REAL, "uncontrolled" REAL, "running" REAL, "limit_watts" REAL, "top" REAL, "work" REAL);
CREATE TABLE peaks (series TEXT, minutes REAL, rolling INTEGER, quarter INTEGER, start REAL, watts REAL, PRIMARY KEY (series, minutes, rolling, quarter)) WITHOUT ROWID;
CREATE TABLE "decisions" ("time" REAL, "action" TEXT, "node" TEXT, "detail" TEXT, "reason" TEXT, "dry_run" INTEGER, "id" INTEGER PRIMARY KEY);
CREATE INDEX "idx_decisions_time" ON "decisions" ("time");
CREATE INDEX "idx_decisions_node_time" ON "decisions" ("node", "time");
CREATE INDEX switches ON decisions (time) WHERE node != '';
CREATE TABLE "audit" ("time" REAL, "who" TEXT, "what" TEXT, "id" INTEGER PRIMARY KEY);
