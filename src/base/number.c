#include "base/number.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>

const char *yk_read_number(const char *text, double *out)
{
    char *rest;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NULL;
    *out = strtod_l(text, &rest, plain);
    freelocale(plain);
    return rest != text ? rest : NULL;
}

bool yk_parse_number(const char *text, double *out)
{
    const char *rest = yk_read_number(text, out);
    return rest && !*rest && isfinite(*out);
}
