#include "net/url.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define UNRESERVED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.~"

char *yk_url_escape(const char *text, const char *keep)
{
    char *escaped = yk_alloc(strlen(text) + 1, 3);
    for (char *to = escaped; to && *text; text++) {
        if (strchr(UNRESERVED, *text) || strchr(keep, *text))
            *to++ = *text;
        else
            to += snprintf(to, 4, "%%%02X", (unsigned char)*text);
    }
    return escaped;
}
