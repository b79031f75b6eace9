/* The files of the web page, which are inside the program. */
#ifndef RECURD_SERVER_HTTP_PAGE_FILES_H
#define RECURD_SERVER_HTTP_PAGE_FILES_H

#include "server/http/exchange.h"

/* It has no body if there is no such file. */
struct http_reply page_file(const char *path);

#endif
