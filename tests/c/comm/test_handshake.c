/* Seeded garbage for all that reads a peer's bytes: the handshake, the wire and the hello. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/counter_random.h"
#include "comm/coordinator.h"
#include "comm/handshake.h"
#include "testing.h"

enum { ROUNDS = 2000, HELLOS = 200, LONGEST = 400 };

static const yk_key secret = {"only the job's processes know"};

static uint64_t draw(uint64_t below)
{
    static uint64_t count;
    return yk_random_fold(13, count++) % below;
}

static void scramble(void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)data)[i] = (unsigned char)draw(256);
}

static void flip_a_bit(void *data, size_t size)
{
    ((unsigned char *)data)[draw(size)] ^= (unsigned char)(1U << draw(8));
}

static void open_pair(int pair[2])
{
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
}

static void close_pair(const int pair[2])
{
    close(pair[0]);
    close(pair[1]);
}

static void put(int fd, const void *data, size_t size)
{
    assert_int_equal(send(fd, data, size, MSG_NOSIGNAL), size);
}

TEST(a_listener_is_never_convinced_by_garbage)
{
    for (int round = 0; round < ROUNDS; round++) {
        char garbage[LONGEST];
        int pair[2];
        yk_handshake handshake;
        yk_connection connection;
        yk_handshake_state outcome = YK_UNDECIDED;
        const size_t size = draw(2 * sizeof(yk_response));
        open_pair(pair);
        assert_true(yk_handshake_begin(&handshake, pair[0]));
        for (size_t sent = 0, piece; sent < size && outcome == YK_UNDECIDED; sent += piece) {
            piece = 1 + draw(size - sent);
            scramble(garbage, piece);
            put(pair[1], garbage, piece);
            outcome = yk_handshake_continue(&handshake, &secret, &connection);
        }
        assert_int_equal(outcome, size < sizeof(yk_response) ? YK_UNDECIDED : YK_DISPROVEN);
        close_pair(pair);
    }
}

TEST(a_caller_is_never_convinced_by_garbage)
{
    for (int round = 0; round < ROUNDS; round++) {
        char garbage[LONGEST];
        int pair[2];
        yk_connection connection;
        const size_t size = draw(LONGEST / 2);
        const bool has_magic = round % 2;
        scramble(garbage, sizeof garbage);
        if (has_magic)
            memcpy(garbage, &(int32_t){YK_WIRE_MAGIC}, sizeof(int32_t));
        open_pair(pair);
        put(pair[1], garbage, size);
        shutdown(pair[1], SHUT_WR);
        bool is_cut_short = size < sizeof(yk_challenge) + (has_magic ? sizeof(yk_key) : 0);
        assert_int_equal(yk_handshake_call(pair[0], &secret, 60, &connection),
                         is_cut_short ? YOKE_ENETWORK : YOKE_EINVALID);
        close_pair(pair);
    }
}

TEST(a_signed_message_arrives_unchanged_and_once)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct {
            yk_header header;
            char body[LONGEST];
        } sent = {.header = {.kind = YK_SHARE, .size = draw(LONGEST)}};
        const size_t size = sizeof sent.header + sent.header.size;
        const bool is_changed = round % 2;
        int pair[2];
        open_pair(pair);
        yk_connection from = {pair[0], true, .sending_key = secret};
        yk_connection to = {pair[1], true, .receiving_key = secret};
        yk_message message = {0};
        scramble(sent.body, sizeof sent.body);
        yk_wire_seal(&from, &sent.header, sent.body);
        if (is_changed)
            flip_a_bit(&sent, size);
        put(from.fd, &sent, size);
        assert_int_equal(yk_wire_read(&to, &message, LONGEST), is_changed ? YK_FORGED : YK_WHOLE);
        if (!is_changed) {
            assert_memory_equal(message.body.items, sent.body, sent.header.size);
            put(from.fd, &sent, size);
            assert_int_equal(yk_wire_read(&to, &message, LONGEST), YK_FORGED);
        }
        free(message.body.items);
        close_pair(pair);
    }
}

/* The kind of the answer, or -1 if the coordinator hangs up. */
static int say_hello(int fd, size_t size, const void *body)
{
    yk_connection connection = {.fd = fd};
    yk_header header = {.kind = YK_HELLO, .size = size};
    yk_message answer = {0};
    yk_arrival arrival;
    yk_wire_seal(&connection, &header, body);
    put(fd, &header, sizeof header);
    send(fd, body, size, MSG_NOSIGNAL);
    while ((arrival = yk_wire_read(&connection, &answer, LONGEST)) == YK_PARTIAL)
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
    free(answer.body.items);
    close(fd);
    return arrival == YK_WHOLE ? answer.header.kind : -1;
}

static void ignore(yoke_log_level level, const char *line, void *user)
{
    (void)level, (void)line, (void)user;
}

TEST(a_senseless_hello_takes_no_ranks_place)
{
    const yk_hello right = {yk_digest_of("job", 3), .rank = 0, .ranks = 1};
    yk_coordinator *coordinator;
    int fds[HELLOS + 1];
    yoke_log_set_handler(ignore, NULL);
    assert_ok(yk_coordinator_start(&coordinator, NULL, right.job, 1, fds, HELLOS + 1));
    for (int round = 0; round < HELLOS; round++) {
        char garbage[LONGEST];
        yk_hello hello = right;
        const size_t size = draw(LONGEST);
        scramble(garbage, sizeof garbage);
        scramble(hello.place, sizeof hello.place);
        flip_a_bit(round % 4 ? &hello.rank : &hello.ranks, sizeof hello.rank);
        if (round % 2)
            assert_int_equal(say_hello(fds[round], size, garbage),
                             size > sizeof hello ? -1 : YK_REFUSED);
        else
            assert_int_equal(say_hello(fds[round], sizeof hello, &hello), YK_REFUSED);
    }
    assert_int_equal(say_hello(fds[HELLOS], sizeof right, &right), YK_WELCOME);
    yk_coordinator_stop(coordinator);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_listener_is_never_convinced_by_garbage),
        cmocka_unit_test(a_caller_is_never_convinced_by_garbage),
        cmocka_unit_test(a_signed_message_arrives_unchanged_and_once),
        cmocka_unit_test(a_senseless_hello_takes_no_ranks_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
