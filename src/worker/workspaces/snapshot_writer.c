#include "worker/workspaces/snapshot_writer.h"

#include "base/util.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define STACK_BYTES (256 * KIB)

static void carry_out(struct write_request *request)
{
    if (request->earlier && !snapshot_file_flush(request->earlier, &request->earlier_error))
        snapshot_file_abandon(request->earlier);
    if (request->abandons ||
        !snapshot_file_put(request->file, request->data, request->bytes, &request->error) ||
        (request->commits && !snapshot_file_commit(request->file, &request->error)))
        snapshot_file_abandon(request->file);
}

/* The descriptors wake each side, and the lock hands the request over. One with no file is the
 * last.
 */
static void *run(void *argument)
{
    struct writer *writer = argument;
    for (bool goes_on = true; goes_on; eventfd_write(writer->done, 1)) {
        eventfd_t count;
        while (eventfd_read(writer->work, &count) != 0)
            continue;
        pthread_mutex_lock(&writer->lock);
        goes_on = writer->request.file != NULL;
        if (goes_on)
            carry_out(&writer->request);
        pthread_mutex_unlock(&writer->lock);
    }
    return NULL;
}

bool writer_open(struct writer *writer, struct error *error)
{
    if (writer->has_thread)
        return true;
    *writer = (struct writer){.work = eventfd(0, EFD_CLOEXEC),
                              .done = eventfd(0, EFD_CLOEXEC),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failure = writer->work < 0 || writer->done < 0
                      ? errno
                      : pthread_create(&writer->thread, &attributes, run, writer);
    pthread_attr_destroy(&attributes);
    writer->has_thread = failure == 0;
    if (writer->has_thread)
        return true;
    close(writer->work);
    close(writer->done);
    return FAIL(error, ERROR_EXHAUSTED, "Check the limits with ulimit -a.",
                "Cannot start the thread that writes snapshots: %s", strerror(failure));
}

void writer_close(struct writer *writer)
{
    if (!writer->has_thread)
        return;
    writer_begin(writer, (struct write_request){0});
    pthread_join(writer->thread, NULL);
    close(writer->work);
    close(writer->done);
    *writer = (struct writer){0};
}

void writer_begin(struct writer *writer, struct write_request request)
{
    pthread_mutex_lock(&writer->lock);
    writer->request = request;
    pthread_mutex_unlock(&writer->lock);
    writer->is_busy = true;
    eventfd_write(writer->work, 1);
}

bool writer_wait(struct writer *writer, int milliseconds)
{
    eventfd_t count;
    if (poll(&(struct pollfd){.fd = writer->done, .events = POLLIN}, 1, milliseconds) <= 0 ||
        eventfd_read(writer->done, &count) != 0)
        return false;
    pthread_mutex_lock(&writer->lock);
    writer->is_busy = false;
    pthread_mutex_unlock(&writer->lock);
    return true;
}
