/* The characters of UTF-8 text, as Python sees them. */
#ifndef YK_JINJA_TEXT_H
#define YK_JINJA_TEXT_H

#include "base/json.h"

typedef struct {
    const char *data;
    size_t size;
} jinja_span;

/* Empty for anything but a string. */
jinja_span yk_jinja_span(const json_t *string);

/* The character at `*at`, which moves past it. */
int32_t yk_jinja_next_code(jinja_span text, size_t *at);

/* Where a run of characters ends that are all in `set`, or all outside it if `members` is false.
 * A `set` that is no string stands for white space. */
size_t yk_jinja_skip(jinja_span text, size_t at, const json_t *set, bool members);

/* Where the run of characters in `set` starts that ends the text. */
size_t yk_jinja_skip_back(jinja_span text, const json_t *set);

#endif
