/* Where in the user's files a line or a record comes from. */
#ifndef YK_DATA_FILES_LOCATION_H
#define YK_DATA_FILES_LOCATION_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *path;
    size_t line, record;  /* each from 1, or 0 where it would not help */
    bool is_among_others; /* files */
    char separator;       /* of a table, whose cells are all text; else 0 */
} yk_location;

/* Puts the location before the last error, if `status` is one. Returns `status`. */
int yk_blame(yk_location location, int status);

/* "line 3", or "line 3 of b.txt": use the `.text` within one statement. */
typedef struct {
    char text[512];
} yk_location_text;
yk_location_text yk_show_location(yk_location location);

#endif
