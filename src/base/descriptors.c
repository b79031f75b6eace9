#include "base/descriptors.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

struct envelope {
    struct msghdr message;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct msghdr *prepare(struct envelope *envelope, void *data, size_t bytes)
{
    *envelope = (struct envelope){.message = {.msg_iov = &envelope->part,
                                              .msg_iovlen = 1,
                                              .msg_control = envelope->control,
                                              .msg_controllen = sizeof envelope->control},
                                  .part = {data, bytes}};
    return &envelope->message;
}

bool send_with_descriptor(int socket, const void *data, size_t bytes, int descriptor)
{
    struct envelope envelope;
    struct msghdr *message = prepare(&envelope, (void *)data, bytes);
    struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(envelope.control, &header, sizeof header);
    memcpy(envelope.control + CMSG_LEN(0), &descriptor, sizeof descriptor);
    return sendmsg(socket, message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)bytes;
}

int receive_with_descriptor(int socket, void *data, size_t bytes)
{
    struct envelope envelope;
    struct msghdr *message = prepare(&envelope, data, bytes);
    ssize_t count;
    do
        count = recvmsg(socket, message, MSG_WAITALL | MSG_CMSG_CLOEXEC);
    while (count < 0 && errno == EINTR);
    const struct cmsghdr *header = count > 0 ? CMSG_FIRSTHDR(message) : NULL;
    int descriptor = -1;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return descriptor;
}
