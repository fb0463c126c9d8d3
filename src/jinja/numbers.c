/* The filters `int` and `float`, which read text as Python does: "01" and " 1_000 " are numbers. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <utf8proc.h>

#include "base/number.h"
#include "jinja/text.h"
#include "jinja/value.h"

/* Each script's digits run from 0 to 9. Any other character outside ASCII becomes "?". */
static char as_ascii(int32_t code)
{
    if (code > 0 && code < 0x80)
        return (char)code;
    int32_t first = code + 1;
    while (utf8proc_category(first - 1) == UTF8PROC_CATEGORY_ND)
        first--;
    return (char)(first <= code ? '0' + (code - first) % 10 : '?');
}

/* In ASCII, without the white space around it, and without single underscores between digits. */
static const char *normalized(jinja_run *r, const json_t *string)
{
    jinja_span text = yk_jinja_span(string);
    yk_bytes plain = {0};
    char before = ' ';
    text.size = yk_jinja_skip_back(text, NULL);
    for (size_t at = yk_jinja_skip(text, 0, NULL, true); at < text.size;) {
        char next = as_ascii(yk_jinja_next_code(text, &at));
        if (next == '_' && isdigit(before) && at < text.size) {
            next = as_ascii(yk_jinja_next_code(text, &at));
            next = (char)(isdigit(next) ? next : '?');
        }
        yk_jinja_write(r, &plain, &next, 1);
        before = next;
    }
    return yk_jinja_span(yk_jinja_finish_string(r, &plain)).data;
}

static json_t *refuse_size(jinja_run *r)
{
    return yk_jinja_fail(r, YOKE_EUNSUPPORTED,
                         "a number that is too large, or is NaN, is not supported");
}

static json_t *converted(jinja_run *r, double number, bool whole)
{
    if (!(fabs(number) < (whole ? 0x1p63 : INFINITY)))
        return refuse_size(r);
    return whole ? yk_jinja_integer(r, (json_int_t)number) : yk_jinja_keep(r, json_real(number));
}

/* Undefined if the text is no number. */
static json_t *parsed(jinja_run *r, const char *text, bool whole)
{
    char *end;
    errno = 0;
    long long integer = strtoll(text, &end, 10);
    if (whole && end != text && !*end)
        return errno ? refuse_size(r) : yk_jinja_integer(r, integer);
    double number;
    const char *rest = yk_read_number(text, &number);
    /* C also reads "0x1f" and "nan(1)". */
    if (!rest || *rest || strpbrk(text, "xX(") || (whole && !isfinite(number)))
        return NULL;
    return converted(r, number, whole);
}

json_t *yk_jinja_to_number(jinja_run *r, const jinja_arguments *given, bool whole)
{
    json_t *value = given->values[0], *fallback = yk_jinja_argument(given, 1, "default");
    const json_t *base = yk_jinja_argument(given, 2, "base");
    if (base && json_integer_value(base) != 10)
        return yk_jinja_fail(r, YOKE_EUNSUPPORTED, "a base other than 10 is not supported");
    if (whole && json_is_integer(value))
        return value;
    if (yk_jinja_is_numeric(value))
        return converted(r, yk_jinja_number_of(value), whole);
    json_t *number = json_is_string(value) ? parsed(r, normalized(r, value), whole) : NULL;
    return number ? number : fallback ? fallback : converted(r, 0, whole);
}
