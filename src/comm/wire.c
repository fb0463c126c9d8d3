#include "comm/wire.h"

#include <errno.h>
#include <sys/socket.h>

/* The signature covers the message's number, and the header with the body's signature. */
static bool sign_header(const yk_key *key, uint64_t number, const yk_header *header, yk_key *out)
{
    struct {
        uint64_t number;
        yk_header header;
    } input = {number, *header};
    input.header.signature = (yk_key){0};
    return yk_key_sign(key, &input, sizeof input, out);
}

/* With the key's complement, so that no body's signature can pass for a header's. */
static bool sign_body(const yk_key *key, const yk_header *header, const void *body, yk_key *out)
{
    yk_key other;
    for (size_t i = 0; i < YK_KEY_SIZE; i++)
        other.bytes[i] = (unsigned char)~key->bytes[i];
    return yk_key_sign(&other, body, header->channel == 0 ? header->size : 0, out);
}

/* If signing fails, the peer refuses the message. */
void yk_wire_seal(yk_connection *c, yk_header *header, const void *body)
{
    header->magic = YK_WIRE_MAGIC;
    if (c->is_signed && sign_body(&c->sending_key, header, body, &header->body_signature))
        sign_header(&c->sending_key, c->sent, header, &header->signature);
    c->sent++;
}

static bool is_genuine_header(const yk_connection *c, const yk_header *header)
{
    yk_key right;
    return !c->is_signed || (sign_header(&c->receiving_key, c->received, header, &right) &&
                             yk_key_equals(&right, &header->signature));
}

static bool is_genuine_body(const yk_connection *c, const yk_header *header, const void *body)
{
    yk_key right;
    return !c->is_signed || (sign_body(&c->receiving_key, header, body, &right) &&
                             yk_key_equals(&right, &header->body_signature));
}

yk_arrival yk_wire_fill(int fd, void *part, size_t start, size_t size, size_t *received)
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

yk_arrival yk_wire_read(yk_connection *c, yk_message *message, size_t most)
{
    yk_header *header = &message->header;
    const bool had_header = message->received >= sizeof *header;
    yk_arrival arrival = yk_wire_fill(c->fd, header, 0, sizeof *header, &message->received);
    if (arrival != YK_WHOLE)
        return arrival;
    if (!had_header && !is_genuine_header(c, header)) {
        message->received = 0;
        return YK_FORGED;
    }
    message->body.count = 0;
    if (header->magic != YK_WIRE_MAGIC || header->size > most ||
        yk_list_reserve(&message->body, header->size + 1))
        return YK_HUNG_UP;
    arrival =
        yk_wire_fill(c->fd, message->body.items, sizeof *header, header->size, &message->received);
    if (arrival != YK_WHOLE)
        return arrival;
    if (!is_genuine_body(c, header, message->body.items))
        return YK_FORGED;
    header->topic[sizeof header->topic - 1] = '\0';
    message->body.items[message->body.count = header->size] = '\0';
    message->received = 0;
    c->received++;
    return YK_WHOLE;
}

const char *yk_describe_loss(yk_arrival arrival)
{
    if (arrival == YK_FORGED)
        return "cannot be trusted: a message from it was changed on the way";
    return arrival == YK_UNREACHABLE ? "cannot be reached: its host or the link to it is down"
                                     : "has died";
}
