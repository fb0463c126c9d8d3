#include "comm/wire.h"

#include <errno.h>
#include <sys/socket.h>

static yk_arrival fill(int fd, void *part, size_t start, size_t size, size_t *received)
{
    while (*received < start + size) {
        ssize_t count = recv(fd, (char *)part + (*received - start), start + size - *received, 0);
        if (count > 0)
            *received += (size_t)count;
        else if (count == 0 || errno == ECONNRESET)
            return YK_HUNG_UP;
        else if (errno != EINTR)
            return errno == EAGAIN ? YK_PARTIAL : YK_UNREACHABLE;
    }
    return YK_WHOLE;
}

yk_arrival yk_wire_read(int fd, yk_message *message, size_t most)
{
    yk_header *header = &message->header;
    yk_arrival arrival = fill(fd, header, 0, sizeof *header, &message->received);
    if (arrival != YK_WHOLE)
        return arrival;
    message->body.count = 0;
    if (header->magic != YK_WIRE_MAGIC || header->size > most ||
        yk_list_reserve(&message->body, header->size + 1))
        return YK_HUNG_UP;
    arrival = fill(fd, message->body.items, sizeof *header, header->size, &message->received);
    if (arrival == YK_WHOLE) {
        header->topic[sizeof header->topic - 1] = '\0';
        message->body.items[message->body.count = header->size] = '\0';
        message->received = 0;
    }
    return arrival;
}

const char *yk_describe_loss(yk_arrival arrival)
{
    return arrival == YK_UNREACHABLE ? "cannot be reached: its host or the link to it is down"
                                     : "has died";
}
