#include "server/storage/schema.h"

#include "base/util.h"

/* Times are seconds since 1970. A job's columns are the fields of recurd.v1.Job, as of its last
 * checkpoint; one that runs is stored as queued. */
static const char first_tables[] = "CREATE TABLE users ("
                                   "  name TEXT NOT NULL UNIQUE,"
                                   "  number INTEGER NOT NULL UNIQUE);"
                                   "CREATE TABLE tokens ("
                                   "  number INTEGER PRIMARY KEY AUTOINCREMENT,"
                                   "  id TEXT NOT NULL UNIQUE,"
                                   "  sha256 BLOB NOT NULL,"
                                   "  user INTEGER NOT NULL REFERENCES users (number),"
                                   "  is_admin INTEGER NOT NULL,"
                                   "  label TEXT NOT NULL,"
                                   "  created_at REAL NOT NULL,"
                                   "  expires_at REAL NOT NULL,"
                                   "  revoked_at REAL NOT NULL DEFAULT 0);"
                                   "CREATE TABLE device_time ("
                                   "  user INTEGER NOT NULL REFERENCES users (number),"
                                   "  day INTEGER NOT NULL," /* since 1970, in UTC */
                                   "  seconds REAL NOT NULL,"
                                   "  PRIMARY KEY (user, day)) WITHOUT ROWID;"
                                   "CREATE TABLE drained_devices (place INTEGER PRIMARY KEY);"
                                   "CREATE TABLE jobs ("
                                   "  number INTEGER PRIMARY KEY AUTOINCREMENT,"
                                   "  id TEXT NOT NULL UNIQUE," /* names its checkpoints */
                                   "  user INTEGER NOT NULL REFERENCES users (number),"
                                   "  name TEXT NOT NULL,"
                                   "  fingerprint TEXT NOT NULL,"
                                   "  epochs INTEGER NOT NULL,"
                                   "  epoch_steps INTEGER NOT NULL,"
                                   "  submitted_at REAL NOT NULL,"
                                   "  state INTEGER NOT NULL DEFAULT 1,"
                                   "  changed_at REAL NOT NULL DEFAULT 0,"
                                   "  reason TEXT NOT NULL DEFAULT '',"
                                   "  warning TEXT NOT NULL DEFAULT '',"
                                   "  failure_code INTEGER NOT NULL DEFAULT 0,"
                                   "  device TEXT NOT NULL DEFAULT '',"
                                   "  checkpoint INTEGER NOT NULL DEFAULT 0,"
                                   "  epoch INTEGER NOT NULL DEFAULT 0,"
                                   "  epoch_step INTEGER NOT NULL DEFAULT 0,"
                                   "  best_epoch INTEGER NOT NULL DEFAULT 0,"
                                   "  step INTEGER NOT NULL DEFAULT 0,"
                                   "  loss REAL,"
                                   "  device_seconds REAL NOT NULL DEFAULT 0,"
                                   "  samples REAL NOT NULL DEFAULT 0," /* these are RunMetrics's */
                                   "  computing_seconds REAL NOT NULL DEFAULT 0,"
                                   "  waiting_for_data_seconds REAL NOT NULL DEFAULT 0,"
                                   "  waiting_for_device_seconds REAL NOT NULL DEFAULT 0,"
                                   "  reading_step INTEGER NOT NULL DEFAULT 0,"
                                   "  reading_loss REAL,"
                                   "  learning_rate REAL,"
                                   "  gradient_norm REAL,"
                                   "  UNIQUE (user, name));"
                                   "CREATE TABLE job_points ("
                                   "  job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
                                   "  step INTEGER NOT NULL,"
                                   "  record BLOB NOT NULL," /* a packed recurd.v1.StepPoint */
                                   "  PRIMARY KEY (job, step)) WITHOUT ROWID;"
                                   "CREATE TABLE job_plans ("
                                   "  job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,"
                                   "  plan BLOB NOT NULL," /* a packed recurd.v1.JobPlan */
                                   "  description BLOB NOT NULL);"
                                   "CREATE TABLE job_datasets ("
                                   "  job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
                                   "  file TEXT NOT NULL,"
                                   "  PRIMARY KEY (job, file)) WITHOUT ROWID;"
                                   "CREATE INDEX jobs_by_dataset ON job_datasets (file);"
                                   "CREATE TABLE job_epochs ("
                                   "  job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
                                   "  epoch INTEGER NOT NULL,"
                                   "  record BLOB NOT NULL," /* a packed recurd.v1.Epoch */
                                   "  PRIMARY KEY (job, epoch)) WITHOUT ROWID;";

/* The `earlier` columns are of the checkpoint before the last. A step of -1 is not known. */
static const char second_tables[] =
    "ALTER TABLE jobs ADD COLUMN earlier_step INTEGER NOT NULL DEFAULT -1;"
    "ALTER TABLE jobs ADD COLUMN earlier_best_epoch INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD COLUMN downtime REAL NOT NULL DEFAULT 0;" /* since it ended */
    "CREATE TABLE job_traits ("
    "  job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,"
    "  name TEXT NOT NULL,"
    "  digest TEXT NOT NULL,"
    "  PRIMARY KEY (job, name)) WITHOUT ROWID;"
    "CREATE TABLE revoked_file_tokens (sha256 BLOB PRIMARY KEY) WITHOUT ROWID;";

static const char third_tables[] =
    "CREATE TABLE login_uids (user INTEGER PRIMARY KEY, uid INTEGER NOT NULL);";

static const char fourth_tables[] =
    "ALTER TABLE jobs ADD COLUMN is_held INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE job_plans ADD COLUMN labels BLOB;"    /* a packed recurd.v1.JobLabels */
    "ALTER TABLE job_epochs ADD COLUMN summary BLOB;"; /* see jobs/scores.h */

/* Published models. A share has a name, since its user may not have come yet. */
static const char model_tables[] =
    "CREATE TABLE models ("
    "  number INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  user INTEGER NOT NULL REFERENCES users (number),"
    "  name TEXT NOT NULL,"
    "  last_version INTEGER NOT NULL DEFAULT 1,"
    "  is_public INTEGER NOT NULL DEFAULT 0,"
    "  UNIQUE (user, name));"
    "CREATE TABLE model_versions ("
    "  number INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  model INTEGER NOT NULL REFERENCES models,"
    "  version INTEGER NOT NULL,"
    "  file INTEGER NOT NULL UNIQUE," /* its key: see wire/names.h */
    "  published_at REAL NOT NULL,"
    "  bytes INTEGER NOT NULL,"
    "  request_id TEXT NOT NULL,"
    "  signature BLOB NOT NULL," /* a packed recurd.v1.ModelSignature */
    "  UNIQUE (model, version));"
    "CREATE TABLE model_shares ("
    "  model INTEGER NOT NULL REFERENCES models ON DELETE CASCADE,"
    "  guest TEXT NOT NULL,"
    "  PRIMARY KEY (model, guest)) WITHOUT ROWID;"
    "CREATE TRIGGER last_version_deleted AFTER DELETE ON model_versions"
    "  WHEN NOT EXISTS (SELECT 1 FROM model_versions WHERE model = old.model)"
    "  BEGIN DELETE FROM models WHERE number = old.model; END;";

const char *const schema_steps[] = {first_tables, second_tables, third_tables, fourth_tables,
                                    model_tables};
const size_t schema_version = COUNT_OF(schema_steps);
