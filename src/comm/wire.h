/* The messages between a rank and the coordinator: a header, then `size` bytes. */
#ifndef YK_COMM_WIRE_H
#define YK_COMM_WIRE_H

#include "base/hash.h"
#include "base/memory.h"
#include "comm/secret.h"

/* "yok" and the version of this file and handshake.h. */
enum { YK_WIRE_MAGIC = 0x796F6B02 };

/* The ranks first, first + stride, and so on. */
typedef struct {
    int32_t first, stride, count;
} yk_group;

static inline int yk_group_rank(yk_group group, int member)
{
    return group.first + member * group.stride;
}

typedef enum {
    YK_HELLO, /* a yk_hello, which is answered by one of the next two */
    YK_WELCOME,
    YK_REFUSED, /* with the reason */

    /* Exchanges. Once every member of the group has sent one, each gets a YK_REPLY. */
    YK_SHARE,   /* all get a uint64_t size for each member, and then the members' bytes */
    YK_COLLECT, /* the first member gets that, and the others nothing */
    YK_ADD,     /* all get the sum of the members' floats */
    YK_REPLY,

    YK_FAILED,  /* either way: the message */
    YK_STALLED, /* a rank has waited `value` seconds, so the coordinator pings all */
    YK_PING,
    YK_PONG, /* `value` says whether the rank is waiting too */
} yk_message_kind;

typedef struct {
    int32_t magic, kind, value;
    int32_t channel; /* each thread of a rank has its own. All but 0 carry tensors */
    yk_group group;
    char topic[36]; /* says what an exchange is for, so that ranks out of step are caught */
    uint64_t size;
    yk_key body_signature, signature;
} yk_header;

/* Over TCP each message is signed, with keys from the handshake, so that one who only passed the
 * handshake on cannot add, change or repeat any. The numbers of tensors are left out, for speed. */
typedef struct {
    int fd;
    bool is_signed;
    yk_key sending_key, receiving_key;
    uint64_t sent, received; /* messages */
} yk_connection;

typedef struct {
    yk_digest job;
    char place[95]; /* its host and process */
    int32_t rank, ranks;
} yk_hello;

/* The last exchange, after which a rank may hang up. */
#define YK_FAREWELL "finishing"

/* A message that is arriving. All zeros is an empty one; free `body.items`. */
typedef struct {
    yk_header header;
    size_t received; /* the header included */
    yk_bytes body;   /* with a NUL after it, once it is whole */
} yk_message;

typedef enum { YK_PARTIAL, YK_WHOLE, YK_HUNG_UP, YK_UNREACHABLE, YK_FORGED } yk_arrival;

/* Completes the header of the next message to be sent. */
void yk_wire_seal(yk_connection *connection, yk_header *header, const void *body);

/* Reads what has come of `part`, which is bytes `start` to `start + size` of a message. */
yk_arrival yk_wire_fill(int fd, void *part, size_t start, size_t size, size_t *received);

/* Reads what has come. After a whole message, the next call starts a new one. Anything that is not
 * a message of up to `most` bytes counts as hanging up. */
yk_arrival yk_wire_read(yk_connection *connection, yk_message *message, size_t most);

/* What happened to a peer, such as "has died". */
const char *yk_describe_loss(yk_arrival arrival);

#endif
