#include <ctype.h>
#include <utf8proc.h>

#include "jinja/syntax.h"
#include "jinja/text.h"

#define DIGITS "0123456789"

typedef struct {
    yk_jinja *template;
    jinja_span source;
    const char *at;
    const char *counted; /* lines are counted up to here */
    int line;
} lexer;

static int line_of(lexer *l)
{
    for (; l->counted < l->at; l->counted++)
        l->line += *l->counted == '\n';
    return l->line;
}

static int fail(lexer *l, const char *problem)
{
    return yk_fail(YOKE_EINVALID, "line %d: %s", line_of(l), problem);
}

static int add(lexer *l, jinja_token_kind kind, json_t *value)
{
    if (json_array_append_new(l->template->values, value) != 0)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    return yk_list_push(&l->template->tokens, (jinja_token){kind, line_of(l), value});
}

static int take(lexer *l, jinja_token_kind kind, size_t length)
{
    YK_TRY(add(l, kind, json_stringn_nocheck(l->at, length)));
    l->at += length;
    return YOKE_OK;
}

static void skip_spaces(lexer *l)
{
    l->at = l->source.data + yk_jinja_skip(l->source, (size_t)(l->at - l->source.data), NULL, true);
}

static int append_code(yk_bytes *out, long code)
{
    uint8_t bytes[4];
    return yk_list_append(out, bytes, utf8proc_encode_char((int32_t)code, bytes));
}

static int unescape_octal(lexer *l, yk_bytes *out)
{
    long code = 0;
    for (int i = 0; i < 3 && *l->at >= '0' && *l->at <= '7'; i++)
        code = 8 * code + (*l->at++ - '0');
    return append_code(out, code);
}

/* Reads what follows a backslash, as Python does. */
static int unescape(lexer *l, yk_bytes *out)
{
    if (*l->at >= '0' && *l->at <= '7')
        return unescape_octal(l, out);
    if (*l->at == 'N')
        return fail(l, "a character's name in a string is not supported");
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const char *known = *l->at ? strchr(letters, *l->at) : NULL;
    int digits = *l->at == 'x' ? 2 : *l->at == 'u' ? 4 : *l->at == 'U' ? 8 : 0;
    if (!digits) {
        bool joins_lines = *l->at == '\n';
        l->at += known || joins_lines;
        return yk_list_append(out, known ? meanings + (known - letters) : "\\", !joins_lines);
    }
    char hex[9] = "";
    strncat(hex, l->at + 1, digits);
    long code = strtol(hex, NULL, 16);
    if ((int)strspn(hex, DIGITS "abcdefABCDEF") != digits || code > 0x10FFFF ||
        !utf8proc_codepoint_valid((int32_t)code))
        return fail(l, "an escape in a string is not a character");
    l->at += 1 + digits;
    return append_code(out, code);
}

static int lex_string(lexer *l)
{
    yk_bytes text = {0};
    int status = yk_list_reserve(&text, 1);
    for (char quote = *l->at++, next; !status && (next = *l->at++) != quote;)
        status = !next          ? (l->at--, fail(l, "a string is not closed"))
                 : next == '\\' ? unescape(l, &text)
                                : yk_list_push(&text, next);
    if (!status)
        status = add(l, J_VALUE, json_stringn_nocheck(text.items, text.count));
    free(text.items);
    return status;
}

static int lex_number(lexer *l)
{
    const char *end = l->at + strspn(l->at, DIGITS);
    if (l->at[-1] != '.' && *end == '.' && isdigit((uint8_t)end[1]))
        end += 1 + strspn(end + 1, DIGITS);
    if (tolower((uint8_t)*end) == 'e') {
        const char *exponent = end + 1 + (end[1] == '-' || end[1] == '+');
        end = isdigit((uint8_t)*exponent) ? exponent + strspn(exponent, DIGITS) : end;
    }
    json_t *number = json_loadb(l->at, (size_t)(end - l->at), JSON_DECODE_ANY, NULL);
    l->at = end;
    return number ? add(l, J_VALUE, number) : fail(l, "a number is malformed or too large");
}

static int lex_one(lexer *l, int *braces)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    uint8_t first = *l->at;
    if (first == '"' || first == '\'')
        return lex_string(l);
    if (isdigit(first))
        return lex_number(l);
    size_t length = 0;
    while (l->at[length] == '_' || (isascii(l->at[length]) && isalnum(l->at[length])))
        length++;
    if (length)
        return take(l, J_WORD, length);
    for (size_t i = 0; i < YK_COUNT(pairs); i++)
        if (!strncmp(l->at, pairs[i], 2))
            return take(l, J_SYMBOL, 2);
    *braces += (first == '{') - (first == '}');
    return !first                                 ? fail(l, "a tag is not closed")
           : strchr("+-*/%~[](){}<>=.:|,", first) ? take(l, J_SYMBOL, 1)
                                                  : fail(l, "a tag holds a stray character");
}

/* After a tag, "-" takes all white space, and otherwise a block's own line break goes. */
static void skip_after_tag(lexer *l, char sign, bool is_block)
{
    if (sign == '-')
        skip_spaces(l);
    else if (is_block && sign != '+')
        l->at += *l->at == '\n';
}

static int lex_tag(lexer *l, bool is_block)
{
    YK_TRY(take(l, is_block ? J_OPEN_TAG : J_OPEN_OUTPUT, 2));
    l->at += *l->at == '-' || *l->at == '+';
    for (int braces = 0;;) {
        skip_spaces(l);
        char sign = *l->at;
        bool has_sign = sign == '-' || (sign == '+' && is_block);
        if (braces <= 0 && !strncmp(l->at + has_sign, is_block ? "%}" : "}}", 2)) {
            YK_TRY(take(l, J_CLOSE, 2 + has_sign));
            skip_after_tag(l, sign, is_block);
            return YOKE_OK;
        }
        YK_TRY(lex_one(l, &braces));
    }
}

static int skip_comment(lexer *l)
{
    const char *end = strstr(l->at + 2, "#}");
    if (!end)
        return fail(l, "a comment is not closed");
    l->at = end + 2;
    skip_after_tag(l, end[-1], true);
    return YOKE_OK;
}

/* Before a tag, "-" takes all white space, and otherwise a block's own indent goes. */
static const char *end_of_text(const lexer *l, const char *tag)
{
    if (!*tag || tag[2] == '+' || (tag[1] == '{' && tag[2] != '-'))
        return tag;
    const char *spaces =
        l->at + yk_jinja_skip_back((jinja_span){l->at, (size_t)(tag - l->at)}, NULL);
    if (tag[2] == '-')
        return spaces;
    const char *line = tag;
    while (line > spaces && line[-1] != '\n')
        line--;
    return line == l->source.data || line[-1] == '\n' ? line : tag;
}

static int lex_all(lexer *l)
{
    while (*l->at) {
        const char *tag = l->at;
        while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
            tag++;
        YK_TRY(take(l, J_TEXT, (size_t)(end_of_text(l, tag) - l->at)));
        l->at = tag;
        if (*tag)
            YK_TRY(tag[1] == '#' ? skip_comment(l) : lex_tag(l, tag[1] == '%'));
    }
    return add(l, J_END, json_string("the end"));
}

/* Every kind of line break becomes LF, and the last one goes. */
int yk_jinja_lex(yk_jinja *template, const char *source)
{
    YK_AUTO_FREE char *plain = yk_alloc(strlen(source) + 1, 1);
    if (!plain)
        return YOKE_ENOMEM;
    size_t size = 0;
    for (const char *at = source; *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            plain[size++] = (char)(*at == '\r' ? '\n' : *at);
    if (size && plain[size - 1] == '\n')
        plain[--size] = '\0';
    return lex_all(&(lexer){
        .template = template, .source = {plain, size}, .at = plain, .counted = plain, .line = 1});
}
