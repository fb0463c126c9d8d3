#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/printable.h"

enum { MESSAGE_SIZE = 2048 };

static _Thread_local char last_message[MESSAGE_SIZE];

const char *yoke_error_last(void)
{
    return last_message;
}

/* Formats aside first, because the arguments or `cause` may be the last message itself. */
static void set_message(const char *cause, const char *format, va_list args)
{
    char message[MESSAGE_SIZE];
    vsnprintf(message, sizeof message, format, args);
    size_t used = strlen(message);
    if (cause && snprintf(message + used, sizeof message - used, ": %s", cause) < 0)
        message[used] = '\0';
    /* Whatever a file has put into it, a message stays one line of plain text. */
    yk_make_printable(message);
    memcpy(last_message, message, strlen(message) + 1);
}

void yk_error_set(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(NULL, format, args);
    va_end(args);
}

int yoke_fail(int code, const char *message)
{
    yk_error_set("%s", message);
    return code;
}

void yk_error_prefix(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(last_message, format, args);
    va_end(args);
}

int yk_error_from_errno(const char *format, ...)
{
    int number = errno;
    char buffer[128];
    va_list args;
    va_start(args, format);
    set_message(strerror_r(number, buffer, sizeof buffer), format, args);
    va_end(args);

    switch (number) {
    case ENOENT:
        return YOKE_ENOTFOUND;
    case EACCES:
    case EEXIST:
    case EISDIR:
    case ENAMETOOLONG:
    case ENOTDIR:
    case EPERM:
    case EROFS:
        return YOKE_EINVALID;
    default:
        return YOKE_EIO;
    }
}
