/* Holds back the signals that would end a run, so that it can save first. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

#define NOTICE "saving after this step; a second signal stops at once\n"

static _Atomic int caught;
static _Atomic bool erases_bar;

static void note_request(int number)
{
    int earlier_errno = errno;
    const char *notice = erases_bar ? "\r\033[K" NOTICE : "\n" NOTICE;
    caught = number;
    if (write(STDERR_FILENO, notice, strlen(notice)) < 0)
        errno = earlier_errno;
}

/* Nobody is left to read a notice. A broken socket raises SIGPIPE too, and stops nothing. */
static void note_hang_up(int number)
{
    int earlier_errno = errno;
    struct pollfd messages = {.fd = STDERR_FILENO};
    if (!caught && (number == SIGHUP || poll(&messages, 1, 0) > 0))
        caught = number;
    errno = earlier_errno;
}

static void handle(int number, void (*handler)(int), unsigned flags)
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = (int)flags};
    sigaction(number, &action, NULL);
}

/* As under nohup. */
static bool is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void catch_signals(bool has_bar)
{
    erases_bar = has_bar && isatty(STDERR_FILENO);
    handle(SIGINT, note_request, SA_RESETHAND | SA_RESTART);
    handle(SIGTERM, note_request, SA_RESETHAND | SA_RESTART);
    /* These two come again and again, so a second one is no request to stop at once. */
    handle(SIGPIPE, note_hang_up, SA_RESTART);
    if (!is_ignored(SIGHUP))
        handle(SIGHUP, note_hang_up, SA_RESTART);
}

/* SIGPIPE stays caught, so that a last message cannot cost the results. */
void release_signals(void)
{
    handle(SIGINT, SIG_DFL, 0);
    handle(SIGTERM, SIG_DFL, 0);
    if (!is_ignored(SIGHUP))
        handle(SIGHUP, SIG_DFL, 0);
}

int caught_signal(void)
{
    return caught;
}
