#include "comm/handshake.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/system.h"
#include "comm/sockets.h"

enum { TICK_MILLISECONDS = 100 };

/* Each has its own label, so that none can be sent back in place of another. */
enum { CALLERS_PROOF, LISTENERS_PROOF, CALLERS_KEY, LISTENERS_KEY, LABELS };

static bool derive(const yk_key *secret, const yk_challenge *challenge, const yk_key *nonce,
                   yk_key derived[LABELS])
{
    struct {
        int32_t label;
        yk_challenge challenge;
        yk_key nonce;
    } input = {0, *challenge, *nonce};
    for (; input.label < LABELS; input.label++)
        if (!yk_key_sign(secret, &input, sizeof input, &derived[input.label]))
            return false;
    return true;
}

/* A new socket's buffer has room for all of a handshake. */
static bool send_whole(int fd, const void *data, size_t size)
{
    return send(fd, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static yk_connection connection_of(int fd, yk_key own, yk_key peers)
{
    return (yk_connection){fd, .is_signed = !yk_is_local_socket(fd), .sending_key = own,
                           .receiving_key = peers};
}

bool yk_handshake_begin(yk_handshake *h, int fd)
{
    *h = (yk_handshake){fd, .challenge.magic = YK_WIRE_MAGIC};
    return !yk_key_draw(&h->challenge.nonce) && send_whole(fd, &h->challenge, sizeof h->challenge);
}

yk_handshake_state yk_handshake_continue(yk_handshake *h, const yk_key *secret,
                                         yk_connection *connection)
{
    yk_key derived[LABELS];
    yk_arrival arrival = yk_wire_fill(h->fd, &h->response, 0, sizeof h->response, &h->received);
    if (arrival == YK_PARTIAL)
        return YK_UNDECIDED;
    if (arrival != YK_WHOLE || !derive(secret, &h->challenge, &h->response.nonce, derived))
        return YK_GONE;
    if (!yk_key_equals(&h->response.proof, &derived[CALLERS_PROOF])) {
        send_whole(h->fd, &(yk_key){0}, sizeof(yk_key));
        return YK_DISPROVEN;
    }
    *connection = connection_of(h->fd, derived[LISTENERS_KEY], derived[CALLERS_KEY]);
    return send_whole(h->fd, &derived[LISTENERS_PROOF], sizeof(yk_key)) ? YK_PROVEN : YK_GONE;
}

static int fail_on_hang_up(void)
{
    return yk_fail(YOKE_ENETWORK, "what listens there hung up");
}

static int fail_on_other_program(void)
{
    return yk_fail(YOKE_EINVALID, "what listens there does not answer as this release of yoke");
}

static int receive_by(double deadline, int fd, void *data, size_t size)
{
    size_t received = 0;
    yk_arrival arrival;
    while ((arrival = yk_wire_fill(fd, data, 0, size, &received)) == YK_PARTIAL) {
        if (yk_seconds() > deadline)
            return fail_on_other_program();
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, TICK_MILLISECONDS);
    }
    return arrival == YK_WHOLE ? YOKE_OK : fail_on_hang_up();
}

int yk_handshake_call(int fd, const yk_key *secret, int seconds, yk_connection *connection)
{
    const double deadline = yk_seconds() + seconds;
    yk_challenge challenge = {0};
    yk_response response;
    yk_key derived[LABELS], proof;
    YK_TRY(receive_by(deadline, fd, &challenge, sizeof challenge));
    if (challenge.magic != YK_WIRE_MAGIC)
        return fail_on_other_program();
    YK_TRY(yk_key_draw(&response.nonce));
    if (!derive(secret, &challenge, &response.nonce, derived))
        return yk_fail(YOKE_ENOMEM, "OpenSSL could not sign with the job's secret");
    response.proof = derived[CALLERS_PROOF];
    if (!send_whole(fd, &response, sizeof response))
        return fail_on_hang_up();
    YK_TRY(receive_by(deadline, fd, &proof, sizeof proof));
    if (!yk_key_equals(&proof, &derived[LISTENERS_PROOF]))
        return yk_fail(YOKE_EINVALID, "the two have different secrets, as when hosts share no home "
                                      "folder; " YK_SECRET_REMEDY);
    *connection = connection_of(fd, derived[CALLERS_KEY], derived[LISTENERS_KEY]);
    return YOKE_OK;
}
