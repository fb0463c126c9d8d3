/* Options' values, from text. */
#ifndef YK_OPTIONS_VALUE_H
#define YK_OPTIONS_VALUE_H

#include "options/catalog.h"

bool yk_parse_bool(const char *text, bool *out);

/* Writes `field`, which has the option's type, and keeps pointing at `text` if it is a string. On
 * failure it writes nothing. */
int yk_option_parse_value(const yk_option *option, const char *text, void *field);

/* Whether `text` means one of the "a|b" alternatives, as a word, a bool or a number. */
bool yk_value_is_among(const char *text, const char *alternatives);

#endif
