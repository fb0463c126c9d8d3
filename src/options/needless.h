/* Options that change no result. */
#ifndef YK_OPTIONS_NEEDLESS_H
#define YK_OPTIONS_NEEDLESS_H

#include "options/catalog.h"

/* Checks the value, and notes the option unless that is its default. The value is not kept. */
int yk_set_needless(yoke_options *options, const yk_needless *needless, const char *value);

#endif
