/* Lists of names between bars, such as "label|labels". */
#ifndef YK_BASE_NAME_LIST_H
#define YK_BASE_NAME_LIST_H

#include <stdbool.h>

typedef struct {
    char text[64];
} yk_listed_name;

/* Copies the list's first name, which may be empty, and moves `*list` past it. Returns false, with
 * `*list` NULL, once all have been taken. */
bool yk_next_name(const char **list, yk_listed_name *name);

/* Whether the name, in any case, is in the list. */
bool yk_name_is_among(const char *name, const char *list);

#endif
