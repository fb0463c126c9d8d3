#include "data/files/repr.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <utf8proc.h>

#include "base/number.h"

enum { DEEPEST_NESTING = 100, END = -1 };

typedef struct {
    const char *at, *end;
    yk_bytes string;
    bool is_elided, has_stopped;
} parser;

static int peek(const parser *p)
{
    return p->at < p->end ? (uint8_t)*p->at : END;
}

static bool skip(parser *p, char wanted)
{
    bool is_next = peek(p) == wanted;
    p->at += is_next;
    return is_next;
}

static void skip_space(parser *p)
{
    while (peek(p) == ' ' || peek(p) == '\n' || peek(p) == '\t')
        p->at++;
}

static int stop(parser *p)
{
    p->has_stopped = true;
    return YOKE_OK;
}

static int made(json_t *value, json_t **out)
{
    *out = value;
    return value ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

static int read_code_point(parser *p, size_t digits)
{
    char hex[9] = "";
    for (size_t i = 0; i < digits; i++) {
        if (!isxdigit(peek(p)))
            return stop(p);
        hex[i] = *p->at++;
    }
    unsigned long code = strtoul(hex, NULL, 16);
    if (code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        return stop(p);
    utf8proc_uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char((int32_t)code, bytes);
    return yk_list_append(&p->string, bytes, size);
}

/* After the backslash. */
static int read_escape(parser *p)
{
    static const char letters[] = "\\'\"nrt", meanings[] = "\\'\"\n\r\t";
    if (skip(p, 'x'))
        return read_code_point(p, 2);
    if (skip(p, 'u'))
        return read_code_point(p, 4);
    if (skip(p, 'U'))
        return read_code_point(p, 8);
    for (size_t i = 0; letters[i]; i++)
        if (skip(p, letters[i]))
            return yk_list_push(&p->string, meanings[i]);
    return stop(p);
}

static int read_string(parser *p, json_t **out)
{
    const char quote = *p->at++;
    p->string.count = 0;
    YK_TRY(yk_list_reserve(&p->string, 1));
    while (!skip(p, quote)) {
        const char *start = p->at;
        while (p->at < p->end && *p->at != quote && *p->at != '\\')
            p->at++;
        YK_TRY(yk_list_append(&p->string, start, (size_t)(p->at - start)));
        if (skip(p, '\\'))
            YK_TRY(read_escape(p));
        if (p->has_stopped || peek(p) == END)
            return stop(p);
    }
    return made(json_stringn_nocheck(p->string.items, p->string.count), out);
}

static int read_value(parser *p, int depth, json_t **out);

static int read_list_item(parser *p, int depth, json_t *list)
{
    json_auto_t *item = NULL;
    YK_TRY(read_value(p, depth, &item));
    return item ? yk_json_push(list, json_incref(item)) : YOKE_OK;
}

static int read_dict_item(parser *p, int depth, json_t *dict)
{
    json_auto_t *key = NULL, *item = NULL;
    YK_TRY(read_value(p, depth, &key));
    skip_space(p);
    if (p->has_stopped || !json_is_string(key) || !skip(p, ':'))
        return stop(p);
    YK_TRY(read_value(p, depth, &item));
    return yk_json_put_bytes(dict, json_string_value(key), item ? json_incref(item) : json_null());
}

/* Python puts commas between the items, and NumPy only spaces. */
static int read_items(parser *p, char closer, int depth, json_t **out)
{
    YK_TRY(made(closer == '}' ? json_object() : json_array(), out));
    p->at++;
    skip_space(p);
    while (!p->has_stopped && !skip(p, closer)) {
        YK_TRY((closer == '}' ? read_dict_item : read_list_item)(p, depth + 1, *out));
        const char *item_end = p->at;
        skip_space(p);
        skip(p, ',');
        skip_space(p);
        if (p->at == item_end && peek(p) != closer)
            return stop(p);
    }
    return YOKE_OK;
}

/* Such as array([1, 2], dtype=int32) or np.str_('a'), which stand for their first argument. */
static int read_call(parser *p, const char *name, int depth, json_t **out)
{
    if (strcmp(name, "array") != 0 && strcmp(name, "list") != 0 && strncmp(name, "np.", 3) != 0)
        return stop(p);
    YK_TRY(read_value(p, depth + 1, out));
    for (size_t open = 1; open && !p->has_stopped; p->at++) {
        if (peek(p) == END)
            return stop(p);
        open += *p->at == '(';
        open -= *p->at == ')';
    }
    return YOKE_OK;
}

static int read_number(parser *p, const char *word, json_t **out)
{
    const char *digits = word + (*word == '-');
    double real;
    if (!isdigit((uint8_t)*digits) || (*digits == '0' && isalnum((uint8_t)digits[1])))
        return stop(p);
    if (digits[strspn(digits, "0123456789")])
        return yk_parse_number(word, &real) ? made(json_real(real), out) : stop(p);
    errno = 0;
    long long whole = strtoll(word, NULL, 10);
    return made(errno ? json_string(word) : json_integer(whole), out);
}

static int read_word(parser *p, int depth, json_t **out)
{
    static const char *const nulls[] = {"None", "nan", "inf", "-inf"};
    char word[64] = "";
    for (size_t i = 0; i + 1 < sizeof word; i++) {
        if (peek(p) <= 0 || (!isalnum(peek(p)) && !strchr("_.+-", peek(p))))
            break;
        word[i] = *p->at++;
    }
    if (skip(p, '('))
        return read_call(p, word, depth, out);
    if (!strcmp(word, "...")) {
        p->is_elided = true;
        return YOKE_OK;
    }
    if (!strcmp(word, "True") || !strcmp(word, "np.True_"))
        return made(json_true(), out);
    if (!strcmp(word, "False") || !strcmp(word, "np.False_"))
        return made(json_false(), out);
    for (size_t i = 0; i < YK_COUNT(nulls); i++)
        if (!strcmp(word, nulls[i]))
            return made(json_null(), out);
    return read_number(p, word, out);
}

/* Leaves `*out` NULL for "...", and where no value starts. */
static int read_value(parser *p, int depth, json_t **out)
{
    skip_space(p);
    if (depth > DEEPEST_NESTING)
        return stop(p);
    switch (peek(p)) {
    case '[':
        return read_items(p, ']', depth, out);
    case '(':
        return read_items(p, ')', depth, out);
    case '{':
        return read_items(p, '}', depth, out);
    case '\'':
    case '"':
        return read_string(p, out);
    default:
        return read_word(p, depth, out);
    }
}

int yk_repr_parse(yk_text text, json_t **value, yk_repr_outcome *outcome)
{
    parser p = {.at = text.data, .end = text.data + text.size};
    *value = NULL;
    int status = read_value(&p, 0, value);
    free(p.string.items);
    if (p.has_stopped)
        *outcome = p.at == p.end ? YK_REPR_UNCLOSED : YK_REPR_BROKEN;
    else if (p.at < p.end)
        *outcome = YK_REPR_FOLLOWED;
    else
        *outcome = p.is_elided ? YK_REPR_ELIDED : YK_REPR_WHOLE;
    return status;
}
