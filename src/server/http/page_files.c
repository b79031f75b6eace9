#include "server/http/page_files.h"

#include <string.h>

#define OURS RECURD_ROOT "/src/server/http/page/"
#define UPLOT RECURD_ROOT "/third_party/uplot/"
#define SCRIPT "text/javascript; charset=utf-8"
#define STYLE "text/css; charset=utf-8"
#define MODULE(X, name) X(name, "/" #name ".js", OURS #name ".js", SCRIPT)

/* A symbol, a path, a source and a type. */
#define PAGE_FILES(X)                                                                              \
    X(index, "/", OURS "index.html", "text/html; charset=utf-8")                                   \
    X(icon, "/icon.svg", OURS "icon.svg", "image/svg+xml")                                         \
    X(style, "/page.css", OURS "page.css", STYLE)                                                  \
    X(uplot, "/uplot.js", UPLOT "uPlot.iife.min.js", SCRIPT)                                       \
    X(uplot_style, "/uplot.css", UPLOT "uPlot.min.css", STYLE)                                     \
    MODULE(X, main)                                                                                \
    MODULE(X, daemon)                                                                              \
    MODULE(X, dom)                                                                                 \
    MODULE(X, format)                                                                              \
    MODULE(X, chart)                                                                               \
    MODULE(X, machine)                                                                             \
    MODULE(X, users)                                                                               \
    MODULE(X, history)                                                                             \
    MODULE(X, runs)                                                                                \
    MODULE(X, scores)                                                                              \
    MODULE(X, jobs)                                                                                \
    MODULE(X, comparison)

#define EMBED(name, path, source, type)                                                            \
    __asm__(".section .rodata\n"                                                                   \
            "page_" #name ":\n"                                                                    \
            ".incbin \"" source "\"\n"                                                             \
            "page_" #name "_end:\n"                                                                \
            ".previous\n");                                                                        \
    __attribute__((visibility("hidden"))) extern const char page_##name[], page_##name##_end[];
PAGE_FILES(EMBED)

struct http_reply page_file(const char *path)
{
#define DESCRIBE(name, path, source, type) {path, type, page_##name, page_##name##_end},
    static const struct file {
        const char *path, *type, *start, *end;
    } files[] = {PAGE_FILES(DESCRIBE)};
    for (const struct file *file = files; file < files + COUNT_OF(files); file++)
        if (strcmp(path, file->path) == 0)
            return (struct http_reply){HTTP_OK, file->type, file->start,
                                       .bytes = (uintptr_t)file->end - (uintptr_t)file->start};
    return (struct http_reply){.body = NULL};
}
