/* The database's tables. Step N takes schema version N to N + 1; a released step never changes. */
#ifndef RECURD_SERVER_STORAGE_SCHEMA_H
#define RECURD_SERVER_STORAGE_SCHEMA_H

#include <stddef.h>

extern const char *const schema_steps[];
extern const size_t schema_version;

#endif
