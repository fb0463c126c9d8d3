/* Values as text, to the letter as Python's repr() and json.dumps() write them. */
#include <math.h>
#include <utf8proc.h>

#include "jinja/text.h"
#include "jinja/value.h"

typedef struct {
    jinja_run *run;
    yk_bytes *out;
    bool is_json, only_ascii, sorts_keys;
    json_t *indent; /* a string, or undefined for a single line */
    const char *comma, *colon;
} printer;

static void put(const printer *p, const char *text)
{
    yk_jinja_write(p->run, p->out, text, strlen(text));
}

/* The fewest digits that read back the same. */
static void print_real(const printer *p, double value)
{
    char text[40], digits[20] = "";
    for (int precision = 0; precision < 17; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, fabs(value));
        if (strtod(text, NULL) == fabs(value))
            break;
    }
    const char *mark = strchr(text, 'e');
    int exponent = (int)strtol(mark + 1, NULL, 10), count = 0;
    for (const char *at = text; at < mark; at++)
        if (*at >= '0' && *at <= '9')
            digits[count++] = *at;
    bool is_plain = exponent >= -4 && exponent < 16;
    int point = is_plain ? exponent + 1 : 1; /* how many digits precede it */
    put(p, signbit(value) ? "-" : "");
    for (int i = YK_MIN(point - 1, 0); i < YK_MAX(count, point + is_plain); i++) {
        put(p, i == point ? "." : "");
        put(p, (char[]){(char)(i >= 0 && i < count ? digits[i] : '0'), '\0'});
    }
    put(p, is_plain ? "" : mark);
}

static bool is_printable(int32_t code)
{
    int category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Leaves `escape` empty if the character stands for itself. */
static void escape_character(const printer *p, int32_t code, char quote, char escape[16])
{
    const char *controls = p->is_json ? "\n\r\t\b\f" : "\n\r\t";
    const char *control = code > 0 && code < ' ' ? strchr(controls, code) : NULL;
    if (code == quote || code == '\\' || control)
        snprintf(escape, 16, "\\%c", control ? "nrtbf"[control - controls] : code);
    else if (!p->is_json && !is_printable(code))
        snprintf(escape, 16,
                 code < 0x100     ? "\\x%02x"
                 : code < 0x10000 ? "\\u%04x"
                                  : "\\U%08x",
                 code);
    else if (p->only_ascii && code >= 0x10000)
        snprintf(escape, 16, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10 & 0x7FF),
                 0xDC00 + (code & 0x3FF));
    else if (code < ' ' || (p->only_ascii && code > '~'))
        snprintf(escape, 16, "\\u%04x", code);
}

static void print_quoted(const printer *p, const char *text, size_t size)
{
    const char *quote =
        p->is_json || (memchr(text, '\'', size) && !memchr(text, '"', size)) ? "\"" : "'";
    put(p, quote);
    for (size_t start = 0, end = 0; start < size; start = end) {
        char escape[16] = "";
        escape_character(p, yk_jinja_next_code((jinja_span){text, size}, &end), *quote, escape);
        yk_jinja_write(p->run, p->out, *escape ? escape : text + start,
                       *escape ? strlen(escape) : end - start);
    }
    put(p, quote);
}

static void start_line(const printer *p, int depth)
{
    put(p, p->indent ? "\n" : "");
    for (int i = 0; i < depth; i++)
        yk_jinja_print(p->run, p->out, p->indent);
}

static void print_value(const printer *p, json_t *value, int depth);

static void print_collection(const printer *p, json_t *value, int depth)
{
    bool is_dict = json_is_object(value);
    json_t *items = yk_jinja_items(p->run, value);
    if (is_dict && p->sorts_keys)
        items = yk_jinja_apply_filter(
            p->run, "sort", &(jinja_arguments){{items, json_false(), json_true()}, .count = 3});
    bool is_tuple = !p->is_json && yk_jinja_kind(p->run, value) == K_TUPLE;
    put(p, is_dict ? "{" : is_tuple ? "(" : "[");
    for (size_t i = 0; i < json_array_size(items) && !p->run->status; i++) {
        json_t *item = yk_jinja_at(p->run, items, i);
        put(p, i ? p->comma : "");
        start_line(p, depth + 1);
        print_value(p, item, depth + 1);
        if (is_dict) {
            put(p, p->colon);
            print_value(p, yk_jinja_member(p->run, value, json_string_value(item)), depth + 1);
        }
    }
    if (json_array_size(items))
        start_line(p, depth);
    put(p, is_tuple && json_array_size(items) == 1 ? "," : "");
    put(p, is_dict ? "}" : is_tuple ? ")" : "]");
}

static void print_value(const printer *p, json_t *value, int depth)
{
    char digits[24];
    jinja_kind kind = yk_jinja_kind(p->run, value);
    if (depth > YK_JINJA_DEPTH || !value) {
        yk_jinja_fail(p->run, YOKE_EINVALID, "a value to print is undefined, or nested too deeply");
    } else if (kind != K_PLAIN && kind != K_TUPLE && !(kind == K_MARKUP && p->is_json)) {
        yk_jinja_fail(p->run, YOKE_EUNSUPPORTED, "printing %s is not supported",
                      yk_jinja_type_of(p->run, value));
    } else if (json_is_string(value)) {
        print_quoted(p, json_string_value(value), json_string_length(value));
    } else if (json_is_integer(value)) {
        snprintf(digits, sizeof digits, "%lld", (long long)json_integer_value(value));
        put(p, digits);
    } else if (json_is_real(value)) {
        print_real(p, json_real_value(value));
    } else if (json_is_array(value) || json_is_object(value)) {
        print_collection(p, value, depth);
    } else {
        static const char *const names[2][3] = {{"None", "False", "True"},
                                                {"null", "false", "true"}};
        put(p, names[p->is_json][json_is_boolean(value) + json_is_true(value)]);
    }
}

void yk_jinja_print(jinja_run *r, yk_bytes *out, json_t *value)
{
    if (json_is_string(value))
        yk_jinja_write(r, out, json_string_value(value), json_string_length(value));
    else if (value)
        print_value(&(printer){.run = r, .out = out, .comma = ", ", .colon = ": "}, value, 0);
}

json_t *yk_jinja_as_string(jinja_run *r, json_t *value)
{
    yk_bytes text = {0};
    if (json_is_string(value))
        return value;
    yk_jinja_print(r, &text, value);
    return yk_jinja_finish_string(r, &text);
}

json_t *yk_jinja_to_json(jinja_run *r, const jinja_arguments *given)
{
    yk_bytes text = {0};
    json_t *indent = yk_jinja_argument(given, 2, "indent");
    const json_t *separators = yk_jinja_argument(given, 3, "separators");
    const char *comma = json_string_value(json_array_get(separators, 0));
    const char *colon = json_string_value(json_array_get(separators, 1));
    if (json_is_integer(indent))
        indent = yk_jinja_operate(r, "*", yk_jinja_string(r, " ", 1), indent);
    printer p = {.run = r,
                 .out = &text,
                 .is_json = true,
                 .only_ascii = yk_jinja_is_true(r, yk_jinja_argument(given, 1, "ensure_ascii")),
                 .sorts_keys = yk_jinja_is_true(r, yk_jinja_argument(given, 4, "sort_keys")),
                 .indent = json_is_string(indent) ? indent : NULL,
                 .comma = comma                    ? comma
                          : json_is_string(indent) ? ","
                                                   : ", ",
                 .colon = colon ? colon : ": "};
    print_value(&p, given->values[0], 0);
    return yk_jinja_finish_string(r, &text);
}
