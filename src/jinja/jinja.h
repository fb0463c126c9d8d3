/* The part of Jinja that chat templates use, set up as `transformers` does: trim_blocks,
 * lstrip_blocks, loop controls, and no escaping. Anything else is an error that names it. */
#ifndef YK_JINJA_JINJA_H
#define YK_JINJA_JINJA_H

#include <time.h>

#include "base/json.h"
#include "base/memory.h"

/* Immutable: any number of threads may render one. */
typedef struct yk_jinja yk_jinja;

/* `source` is valid UTF-8. Errors name the line. */
int yk_jinja_parse(yk_jinja **out, const char *source);
void yk_jinja_free(yk_jinja *template);

/* strftime_now() prints the moment at which the template was parsed, or else this one. Set it
 * before threads share the template. */
void yk_jinja_set_time(yk_jinja *template, const struct tm *now);

/* Replaces the contents of `out`. `variables` is an object, and is left as it is. */
int yk_jinja_render(const yk_jinja *template, json_t *variables, yk_bytes *out);

#endif
