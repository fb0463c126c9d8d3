/* Says why a job cannot go on. */
#include <stdarg.h>
#include <string.h>

#include "base/system.h"
#include "comm/board.h"

enum { MOST_NAMED = 4 };

#define SECONDS_TO_ANSWER 1.5

static void send_to_all(yk_board *board, yk_header header, const void *body)
{
    for (int i = 0; i < board->count; i++)
        if (board->ranks[i])
            yk_board_send(board->ranks[i], header, body);
}

void yk_board_fail(yk_board *board, const char *format, ...)
{
    char text[2048];
    va_list args;
    if (board->is_over)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    board->is_over = true;
    yk_list_append(&board->failure, text, strlen(text));
    send_to_all(board, (yk_header){.kind = YK_FAILED, .size = strlen(text)}, text);
}

void yk_board_ping(yk_board *board, int seconds_stalled)
{
    if (board->pinged_at > 0)
        return;
    board->pinged_at = yk_seconds();
    board->seconds_stalled = seconds_stalled;
    send_to_all(board, (yk_header){.kind = YK_PING}, NULL);
}

/* The stalled ranks are those that are not waiting for others. */
void yk_board_judge_stall(yk_board *board)
{
    char names[1024] = "";
    int stalled = 0;
    if (board->pinged_at == 0 || yk_seconds() - board->pinged_at < SECONDS_TO_ANSWER)
        return;
    for (int i = 0; i < board->count; i++) {
        const yk_caller *rank = board->ranks[i];
        size_t used = strlen(names);
        if ((rank && rank->has_answered && rank->is_waiting) || stalled++ >= MOST_NAMED)
            continue;
        if (rank)
            snprintf(names + used, sizeof names - used, "rank %d (%s) has stalled; ", i,
                     rank->place);
        else
            snprintf(names + used, sizeof names - used, "rank %d never joined; ", i);
    }
    if (stalled > MOST_NAMED)
        snprintf(names + strlen(names), sizeof names - strlen(names), "so have %d more; ",
                 stalled - MOST_NAMED);
    yk_board_fail(board, "%sthe others waited %d s, which --ddp_timeout can raise",
                  stalled ? names
                          : "a device or a link has stalled, or the ranks make different calls; ",
                  board->seconds_stalled);
}
