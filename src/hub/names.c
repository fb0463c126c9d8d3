#include "hub/names.h"

#include <string.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { LONGEST_NAME_PART = 96, LONGEST_INNER_PATH = 1024 };

static bool is_control(char c)
{
    return (unsigned char)c < ' ' || c == 0x7F;
}

static bool is_name_part(const char *part, size_t length)
{
    return length > 0 && length <= LONGEST_NAME_PART &&
           strspn(part, WORD_CHARACTERS "-.") == length && !strchr("-.", part[0]) &&
           !strchr("-.", part[length - 1]);
}

bool yk_is_repo_name(const char *name)
{
    const char *slash = strchr(name, '/');
    const char *last = slash ? slash + 1 : name;
    return (!slash || is_name_part(name, (size_t)(slash - name))) &&
           is_name_part(last, strlen(last)) && !strstr(name, "--") && !strstr(name, "..");
}

bool yk_is_inner_path(const char *path)
{
    for (const char *at = path; *at; at++)
        if (is_control(*at) || *at == '\\' || at - path >= LONGEST_INNER_PATH)
            return false;
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

static bool is_hex(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

bool yk_is_commit(const char *text)
{
    return is_hex(text, YK_SHA1_DIGITS);
}

bool yk_is_content_hash(const char *text)
{
    return is_hex(text, YK_SHA1_DIGITS) || is_hex(text, YK_SHA256_DIGITS);
}
