/* The structure of a pattern: alternatives, groups, options, anchors and repetition. */
#include "tokenizer/oniguruma.h"

enum { MOST_DEPTH = 50, MOST_REPEATS = 65535 };

int yk_translator_peek(const yk_translator *t)
{
    return t->status || t->at == t->pattern.size ? -1 : (uint8_t)t->pattern.data[t->at];
}

bool yk_translator_accept(yk_translator *t, const char *text)
{
    size_t size = strlen(text);
    if (t->status || size > t->pattern.size - t->at ||
        memcmp(t->pattern.data + t->at, text, size) != 0)
        return false;
    t->at += size;
    return true;
}

void yk_translator_emit(yk_translator *t, const char *text)
{
    if (!t->status)
        t->status = yk_list_append(t->out, text, strlen(text));
}

void yk_translator_insert(yk_translator *t, size_t start, const char *text)
{
    size_t moved = t->out->count - start, size = strlen(text);
    yk_translator_emit(t, text);
    if (t->status)
        return;
    memmove(t->out->items + start + size, t->out->items + start, moved);
    for (size_t i = 0; i < size; i++)
        t->out->items[start + i] = text[i];
}

void yk_translator_refuse(yk_translator *t, const char *what)
{
    if (!t->status)
        t->status = yk_fail(YOKE_EUNSUPPORTED,
                            "%s is not supported, at byte %zu of the pattern \"%.*s\"; tokenize "
                            "the data with transformers, and give input_ids",
                            what, t->at, YK_QUOTE(t->pattern));
}

void yk_translator_descend(yk_translator *t)
{
    if (++t->depth > MOST_DEPTH)
        yk_translator_refuse(t, "such deep nesting");
}

static void skip_comments(yk_translator *t)
{
    for (int next; (next = yk_translator_peek(t)) > 0;) {
        if (yk_translator_accept(t, "(?#")) {
            while (yk_translator_peek(t) >= 0 && yk_translator_peek(t) != ')')
                if (!yk_translator_accept(t, "\\)") && !yk_translator_accept(t, "\\\\"))
                    t->at++;
            if (!yk_translator_accept(t, ")"))
                yk_translator_refuse(t, "an unclosed comment");
        } else if (t->is_extended && next == '#') {
            while (yk_translator_peek(t) >= 0 && !yk_translator_accept(t, "\n"))
                t->at++;
        } else if (t->is_extended && strchr(" \t\n\r\f", next)) {
            t->at++;
        } else {
            return;
        }
    }
}

/* -1 if no digit comes next. */
static int read_count(yk_translator *t)
{
    int count = -1;
    for (int next; (next = yk_translator_peek(t)) >= '0' && next <= '9'; t->at++)
        count = YK_MIN(YK_MAX(count, 0) * 10 + next - '0', MOST_REPEATS + 1);
    return count;
}

typedef struct {
    char text[32];
} quantifier;

/* Unlike in PCRE2, {,m} is {0,m}, and {n,m} is possessive if n is the larger. A "+" after an
 * interval, or a "?" after {n}, is a further quantifier. */
static bool read_interval(yk_translator *t, quantifier *out)
{
    size_t start = t->at++;
    int least = read_count(t);
    bool is_range = yk_translator_accept(t, ",");
    int most = is_range ? read_count(t) : least;
    if ((least < 0 && most < 0) || !yk_translator_accept(t, "}")) {
        t->at = start; /* the brace is an ordinary character */
        return false;
    }
    least = YK_MAX(least, 0);
    bool is_possessive = most >= 0 && least > most;
    const char *mode = is_possessive ? "+" : is_range && yk_translator_accept(t, "?") ? "?" : "";
    if (most < 0)
        snprintf(out->text, sizeof out->text, "{%d,}%s", least, mode);
    else
        snprintf(out->text, sizeof out->text, "{%d,%d}%s", YK_MIN(least, most), YK_MAX(least, most),
                 mode);
    return true;
}

static bool read_quantifier(yk_translator *t, quantifier *out)
{
    skip_comments(t);
    int next = yk_translator_peek(t);
    if (next == '{')
        return read_interval(t, out);
    if (next != '?' && next != '*' && next != '+')
        return false;
    t->at++;
    const char *mode = yk_translator_accept(t, "?") ? "?" : yk_translator_accept(t, "+") ? "+" : "";
    snprintf(out->text, sizeof out->text, "%c%s", next, mode);
    return true;
}

static void translate_alternatives(yk_translator *t);

/* Ruby's m lets a dot take a newline, which is PCRE2's s. */
static void read_options(yk_translator *t)
{
    for (bool is_on = true;;) {
        if (yk_translator_accept(t, "-"))
            is_on = false;
        else if (yk_translator_accept(t, "i"))
            t->ignores_case = is_on;
        else if (yk_translator_accept(t, "m"))
            t->dot_takes_newline = is_on;
        else if (yk_translator_accept(t, "x"))
            t->is_extended = is_on;
        else
            return;
    }
}

/* Returns whether the group has a closing parenthesis. An option on its own, as in a(?i)b|c, opens
 * a group that lasts as long as the one around it: a(?i:b|c). */
static bool open_group(yk_translator *t)
{
    static const char *const shared[] = {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < YK_COUNT(shared); i++) {
        if (yk_translator_accept(t, shared[i])) {
            yk_translator_emit(t, shared[i]);
            return true;
        }
    }
    if (yk_translator_accept(t, "(?<")) { /* nothing can refer to the name, since \k is refused */
        while (yk_translator_peek(t) >= 0 && !yk_translator_accept(t, ">"))
            t->at++;
    } else if (yk_translator_accept(t, "(?")) {
        read_options(t);
        bool is_alone = yk_translator_accept(t, ")");
        if (!is_alone && !yk_translator_accept(t, ":"))
            yk_translator_refuse(t, "this kind of group");
        yk_translator_emit(t, t->ignores_case ? "(?i:" : "(?-i:");
        return !is_alone;
    } else {
        t->at++;
    }
    yk_translator_emit(t, "(");
    return true;
}

static void translate_group(yk_translator *t)
{
    const yk_translator outer = *t;
    yk_translator_descend(t);
    bool is_closed = open_group(t);
    translate_alternatives(t);
    if (is_closed && !yk_translator_accept(t, ")"))
        yk_translator_refuse(t, "an unclosed group");
    yk_translator_emit(t, ")");
    t->depth = outer.depth;
    t->ignores_case = outer.ignores_case;
    t->dot_takes_newline = outer.dot_takes_newline;
    t->is_extended = outer.is_extended;
}

static bool translate_back_reference(yk_translator *t)
{
    size_t start = t->at;
    int group = yk_translator_accept(t, "\\") && yk_translator_peek(t) != '0' ? read_count(t) : -1;
    if (group < 1 || group > 9) {
        t->at = start;
        return false;
    }
    char text[] = "\\g{0}";
    text[3] = (char)('0' + group);
    yk_translator_emit(t, text);
    return true;
}

static void translate_atom(yk_translator *t)
{
    static const struct {
        const char *ruby, *pcre2;
    } fixed[] = {
        {"^", "^"},     {"$", "$"},     {"\\A", "\\A"},    {"\\Z", "\\Z"},    {"\\z", "\\z"},
        {"\\R", "\\R"}, {"\\X", "\\X"}, {"\\N", "[^\\n]"}, {"\\O", "(?s:.)"},
    };
    for (size_t i = 0; i < YK_COUNT(fixed); i++) {
        if (yk_translator_accept(t, fixed[i].ruby)) {
            yk_translator_emit(t, fixed[i].pcre2);
            return;
        }
    }
    if (yk_translator_peek(t) == '(')
        translate_group(t);
    else if (yk_translator_accept(t, "."))
        yk_translator_emit(t, t->dot_takes_newline ? "(?s:.)" : "[^\\n]");
    else if (yk_translator_accept(t, "\\b"))
        yk_emit_word_boundary(t, false);
    else if (yk_translator_accept(t, "\\B"))
        yk_emit_word_boundary(t, true);
    else if (!translate_back_reference(t))
        yk_translate_character(t);
}

static void translate_repeated(yk_translator *t)
{
    size_t start = t->out->count;
    int depth = t->depth;
    quantifier next;
    translate_atom(t);
    for (bool is_first = true; read_quantifier(t, &next); is_first = false) {
        if (!is_first) {
            yk_translator_descend(t);
            yk_translator_insert(t, start, "(?:");
            yk_translator_emit(t, ")");
        }
        yk_translator_emit(t, next.text);
    }
    t->depth = depth;
}

static void translate_alternatives(yk_translator *t)
{
    for (quantifier stray;;) {
        if (read_quantifier(t, &stray))
            yk_translator_refuse(t, "a repetition of nothing");
        if (yk_translator_peek(t) < 0 || yk_translator_peek(t) == ')')
            return;
        if (yk_translator_accept(t, "|"))
            yk_translator_emit(t, "|");
        else
            translate_repeated(t);
    }
}

int yk_oniguruma_translate(yk_text pattern, yk_bytes *out)
{
    yk_translator t = {.pattern = pattern, .out = out};
    yk_translator_emit(&t, "(*UCP)(*LF)(*BSR_UNICODE)(?m)");
    translate_alternatives(&t);
    if (yk_translator_accept(&t, ")"))
        yk_translator_refuse(&t, "an unopened group");
    return t.status ? t.status : yk_list_push(out, '\0');
}
