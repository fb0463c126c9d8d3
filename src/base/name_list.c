#include "base/name_list.h"

#include <string.h>
#include <strings.h>

#include "base/memory.h"

bool yk_next_name(const char **list, yk_listed_name *name)
{
    if (!*list)
        return false;
    size_t length = strcspn(*list, "|"), kept = YK_MIN(length, sizeof name->text - 1);
    memcpy(name->text, *list, kept);
    name->text[kept] = '\0';
    *list = (*list)[length] ? *list + length + 1 : NULL;
    return true;
}

bool yk_name_is_among(const char *name, const char *list)
{
    yk_listed_name listed;
    while (yk_next_name(&list, &listed))
        if (!strcasecmp(name, listed.text))
            return true;
    return false;
}
