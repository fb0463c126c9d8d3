#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/printable.h"

#define ERASE_LINE "\r\033[K"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static yoke_log_handler log_handler;
static void *log_user;
static char status_line[1024];
static _Thread_local bool is_muted;

void yk_log_mute(bool mutes)
{
    is_muted = mutes;
}

void yoke_log_set_handler(yoke_log_handler handler, void *user)
{
    pthread_mutex_lock(&lock);
    log_handler = handler;
    log_user = user;
    pthread_mutex_unlock(&lock);
}

static void log_line(yoke_log_level level, const char *format, va_list args)
{
    char line[4096];
    if (is_muted && level != YOKE_LOG_ERROR)
        return;
    vsnprintf(line, sizeof line, format, args);
    yk_make_printable(line);
    pthread_mutex_lock(&lock);
    const char *eraser = *status_line ? ERASE_LINE : "";
    const char *label = level == YOKE_LOG_WARNING ? "warning: " : "";
    if (level == YOKE_LOG_ERROR) {
        label = "error: ";
        *status_line = '\0';
    }
    if (log_handler)
        log_handler(level, line, log_user);
    else
        fprintf(stderr, "%s%s%s\n%s", eraser, label, line, status_line);
    pthread_mutex_unlock(&lock);
}

void yoke_log(yoke_log_level level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(level, format, args);
    va_end(args);
}

void yk_log_info(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(YOKE_LOG_INFO, format, args);
    va_end(args);
}

void yk_log_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_line(YOKE_LOG_WARNING, format, args);
    va_end(args);
}

bool yk_log_is_terminal(void)
{
    const char *terminal = getenv("TERM");
    return !log_handler && isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
}

int yk_log_terminal_width(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

void yk_log_status(const char *line)
{
    if (is_muted)
        return;
    pthread_mutex_lock(&lock);
    if (*line || *status_line)
        fprintf(stderr, ERASE_LINE "%s", line);
    snprintf(status_line, sizeof status_line, "%s", line);
    pthread_mutex_unlock(&lock);
}
