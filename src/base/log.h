/* Messages and progress for people, on standard error unless a handler is set. */
#ifndef YK_BASE_LOG_H
#define YK_BASE_LOG_H

#include "base/error.h"

void yk_log_info(const char *format, ...) YK_PRINTF(1, 2);
void yk_log_warning(const char *format, ...) YK_PRINTF(1, 2);

/* Drops the calling thread's messages, or lets them through again. */
void yk_log_mute(bool mutes);

/* Whether messages go to a terminal that can redraw a line. */
bool yk_log_is_terminal(void);

int yk_log_terminal_width(void);

/* Draws a terminal's last line, below later messages, until the next call. "" removes it. */
void yk_log_status(const char *line);

#endif
