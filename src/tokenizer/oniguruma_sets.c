/* What matches one character of a text: literals, escapes, properties and classes. */
#include <ctype.h>
#include <utf8proc.h>

#include "tokenizer/oniguruma.h"
#include "tokenizer/regex.h"

#define HEX_DIGIT "0-9A-Fa-f"
#define ALPHABETIC YK_REGEX_LETTER "\\p{Alphabetic}"
#define NEVER_PRINTED "\\p{Cc}\\p{Cn}\\x{2028}\\x{2029}"
/* Outside a class, Oniguruma takes Latin-1's superscripts and fractions for word characters. */
#define WORD_OUTSIDE_CLASS YK_REGEX_WORD_BUT_JOINERS "\\x{B2}\\x{B3}\\x{B9}\\x{BC}-\\x{BE}"

typedef struct {
    const char *members; /* as between a class's brackets */
    bool is_negated;
    char property[80]; /* in place of `members`, if that is NULL */
} character_set;

/* Properties that PCRE2 lacks or reads otherwise. From "alnum" on, the names are POSIX's. */
static const struct {
    const char *name, *members;
    bool is_negated;
} named_sets[] = {
    {"l", YK_REGEX_LETTER, false},
    {"n", YK_REGEX_NUMBER, false},
    {"m", YK_REGEX_MARK, false},
    {"nd", YK_REGEX_DIGIT, false},
    {"letter", YK_REGEX_LETTER, false},
    {"number", YK_REGEX_NUMBER, false},
    {"mark", YK_REGEX_MARK, false},
    {"punctuation", "\\p{P}", false},
    {"symbol", "\\p{S}", false},
    {"separator", "\\p{Z}", false},
    {"alnum", ALPHABETIC YK_REGEX_DIGIT, false},
    {"alpha", ALPHABETIC, false},
    {"ascii", "\\x{0}-\\x{7F}", false},
    {"blank", "\\t\\p{Zs}", false},
    {"cntrl", "\\p{Cc}", false},
    {"digit", YK_REGEX_DIGIT, false},
    {"graph", NEVER_PRINTED "\\p{Zs}", true},
    {"lower", "\\p{Lowercase}", false},
    {"print", NEVER_PRINTED, true},
    {"punct", "\\p{P}", false},
    {"space", YK_REGEX_SPACE, false},
    {"upper", "\\p{Uppercase}", false},
    {"word", YK_REGEX_WORD_BUT_JOINERS, false},
    {"xdigit", HEX_DIGIT, false},
};

/* Reads up to `end`. Neither case, spaces, hyphens nor underscores count in a name. */
static void read_name(yk_translator *t, const char *end, char *name, size_t size)
{
    size_t length = 0;
    for (; !t->status && !yk_translator_accept(t, end); t->at += !t->status) {
        int next = yk_translator_peek(t);
        if (next > 0 && next < 0x80 && isalnum(next) && length + 1 < size)
            name[length++] = (char)(next >= 'A' ? next | 0x20 : next);
        else if (next != ' ' && next != '-' && next != '_')
            yk_translator_refuse(t, "this property");
    }
    name[length] = '\0';
}

/* PCRE2's \p{Han} also takes what other scripts share with Han, such as its full stop. Whether a
 * name is a script's is known only to its tables. */
static bool is_script(const char *name)
{
    char pattern[80];
    snprintf(pattern, sizeof pattern, "\\p{sc:%s}", name);
    int error;
    PCRE2_SIZE at;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error, &at, NULL);
    bool is_known = code != NULL;
    pcre2_code_free(code);
    return is_known;
}

static bool has_case(const char *name)
{
    static const char *const names[] = {"lu",    "ll",        "lt",       "upper",
                                        "lower", "uppercase", "lowercase"};
    for (size_t i = 0; i < YK_COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return true;
    return false;
}

static character_set set_named(yk_translator *t, const char *name, bool is_negated, bool in_class)
{
    character_set set = {.is_negated = is_negated};
    if (t->ignores_case && in_class && has_case(name))
        yk_translator_refuse(t, "a class of one case under (?i)");
    for (size_t i = 0; i < YK_COUNT(named_sets) && !set.members; i++) {
        if (!strcmp(name, named_sets[i].name)) {
            set.members = named_sets[i].members;
            set.is_negated ^= named_sets[i].is_negated;
        }
    }
    if (!in_class && !strcmp(name, "word"))
        set.members = WORD_OUTSIDE_CLASS;
    if (!set.members) /* `is_negated` is then spent on the property itself */
        snprintf(set.property, sizeof set.property, "\\%c{%s%s}", is_negated ? 'P' : 'p',
                 is_script(name) ? "sc:" : "", name);
    set.is_negated &= set.members != NULL;
    return set;
}

/* Reads an escape such as \d or \p{L}, or in a class [:alpha:], if one comes next. */
static bool read_set(yk_translator *t, bool in_class, character_set *set)
{
    static const struct {
        const char *escapes[2], *name;
    } shorthands[] = {{{"\\d", "\\D"}, "digit"},
                      {{"\\h", "\\H"}, "xdigit"},
                      {{"\\s", "\\S"}, "space"},
                      {{"\\w", "\\W"}, "word"}};
    for (size_t i = 0; i < 2 * YK_COUNT(shorthands); i++) {
        if (yk_translator_accept(t, shorthands[i / 2].escapes[i % 2])) {
            *set = set_named(t, shorthands[i / 2].name, i % 2, in_class);
            return true;
        }
    }
    bool is_posix = in_class && yk_translator_accept(t, "[:");
    bool is_negated = !is_posix && yk_translator_accept(t, "\\P{");
    if (!is_posix && !is_negated && !yk_translator_accept(t, "\\p{"))
        return false;
    char name[64];
    is_negated ^= yk_translator_accept(t, "^");
    read_name(t, is_posix ? ":]" : "}", name, sizeof name);
    *set = set_named(t, name, is_negated, in_class);
    if (is_posix && !strcmp(name, "punct"))
        set->members = "\\p{P}\\p{S}";
    return true;
}

static int32_t read_code(yk_translator *t, int base, int fewest_digits, int most_digits)
{
    static const char digits[] = "0123456789abcdef";
    int64_t code = 0;
    int count = 0;
    for (int next; count < most_digits && (next = yk_translator_peek(t)) > 0; count++, t->at++) {
        const char *digit = memchr(digits, next >= 'A' ? next | 0x20 : next, (size_t)base);
        if (!digit)
            break;
        code = code * base + (digit - digits);
    }
    if (count < fewest_digits || code > 0x10FFFF)
        yk_translator_refuse(t, "this character code");
    return t->status ? 0 : (int32_t)code;
}

/* What follows a backslash, if it stands for one character. */
static int32_t read_escaped(yk_translator *t)
{
    static const char letters[] = "tnvfraeb", codes[] = "\t\n\v\f\r\a\x1B\b";
    if (yk_translator_accept(t, "u"))
        return read_code(t, 16, 4, 4);
    if (yk_translator_accept(t, "x{")) {
        int32_t code = read_code(t, 16, 1, 8);
        if (!yk_translator_accept(t, "}"))
            yk_translator_refuse(t, "this character code");
        return code;
    }
    int next = yk_translator_peek(t);
    if (yk_translator_accept(t, "x") || next == '0') {
        int32_t byte = next == '0' ? read_code(t, 8, 1, 3) : read_code(t, 16, 1, 2);
        if (byte >= 0x80)
            yk_translator_refuse(t, "a single byte of a character");
        return byte;
    }
    const char *letter = next > 0 ? strchr(letters, next) : NULL;
    if (next < 0 || (!letter && next < 0x80 && isalnum(next))) {
        yk_translator_refuse(t, "this escape");
        return 0;
    }
    int32_t code = yk_text_next(t->pattern, &t->at);
    return letter ? codes[letter - letters] : code;
}

static int32_t read_literal(yk_translator *t)
{
    if (yk_translator_peek(t) < 0) {
        yk_translator_refuse(t, "an unclosed class");
        return 0;
    }
    return yk_translator_accept(t, "\\") ? read_escaped(t) : yk_text_next(t->pattern, &t->at);
}

static void emit_literal(yk_translator *t, int32_t code)
{
    char text[16];
    snprintf(text, sizeof text, "\\x{%X}", (unsigned)code);
    yk_translator_emit(t, text);
}

/* Under (?i) Oniguruma lets one character match several, as ß does ss, and PCRE2 does not. */
static void check_folding(yk_translator *t, int32_t code, int following)
{
    utf8proc_int32_t folded[8];
    const char pair[] = {(char)(code | 0x20), (char)(following | 0x20), '\0'};
    bool is_ligature = code < 0x80 && following >= 'A' && following < 0x80 && code >= 'A' &&
                       strstr("ff fi fl ss st", pair);
    if (t->ignores_case && (is_ligature || utf8proc_decompose_char(code, folded, YK_COUNT(folded),
                                                                   UTF8PROC_CASEFOLD, NULL) > 1))
        yk_translator_refuse(t, "(?i) on letters that have a ligature, such as ss and ß,");
}

static void emit_members(yk_translator *t, const character_set *set)
{
    yk_translator_emit(t, set->members ? set->members : set->property);
}

static void emit_set(yk_translator *t, const character_set *set)
{
    yk_translator_emit(t, set->is_negated ? "[^" : "[");
    emit_members(t, set);
    yk_translator_emit(t, "]");
}

static void translate_class(yk_translator *t);

static bool is_next(const yk_translator *t, const char *text)
{
    yk_translator ahead = *t;
    return yk_translator_accept(&ahead, text);
}

static void translate_range(yk_translator *t)
{
    int32_t first = read_literal(t);
    check_folding(t, first, -1);
    emit_literal(t, first);
    if (!is_next(t, "-]") && !is_next(t, "-&&") && yk_translator_accept(t, "-")) {
        if (is_next(t, "["))
            yk_translator_refuse(t, "a range that ends in a class");
        yk_translator_emit(t, "-");
        emit_literal(t, read_literal(t));
    }
}

/* Reads a class's items up to "]" or "&&". Those that PCRE2 takes between brackets go to `plain`.
 * Each of the others, a nested class or a negated set, is emitted with a "|" after it. */
static void read_items(yk_translator *t, bool is_first, yk_bytes *plain)
{
    yk_bytes *others = t->out;
    for (; !t->status && !is_next(t, "&&") && (is_first || !is_next(t, "]")); is_first = false) {
        character_set set;
        bool is_set = read_set(t, true, &set);
        /* Common, and exact: PCRE2's own \S lacks only U+180E. */
        if (is_set && set.is_negated && !strcmp(set.members, YK_REGEX_SPACE))
            set = (character_set){.members = "\\S\\x{180E}"};
        bool is_plain = is_set ? !set.is_negated : !is_next(t, "[");
        t->out = is_plain ? plain : others;
        if (is_set)
            (is_plain ? emit_members : emit_set)(t, &set);
        else
            (is_plain ? translate_range : translate_class)(t);
        yk_translator_emit(t, is_plain ? "" : "|");
    }
    t->out = others;
}

/* Returns whether the result is one pair of brackets. */
static bool translate_union(yk_translator *t, bool is_first)
{
    size_t start = t->out->count;
    yk_bytes plain = {0};
    read_items(t, is_first, &plain);
    bool is_simple = t->out->count == start && plain.count;
    if (!t->status)
        t->status = yk_list_push(&plain, '\0');
    if (plain.count > 1) {
        yk_translator_emit(t, "[");
        yk_translator_emit(t, plain.items);
        yk_translator_emit(t, "]");
    } else {
        yk_translator_emit(t, "(?!)");
    }
    free(plain.items);
    if (!is_simple) {
        yk_translator_insert(t, start, "(?>");
        yk_translator_emit(t, ")");
    }
    return is_simple;
}

/* PCRE2 has no nested classes and no intersections, so lookaheads stand in for them. */
static void translate_class(yk_translator *t)
{
    size_t start = t->out->count, operand = start;
    t->at++;
    yk_translator_descend(t);
    bool is_negated = yk_translator_accept(t, "^");
    bool is_simple = translate_union(t, true);
    while (yk_translator_accept(t, "&&")) {
        yk_translator_insert(t, operand, "(?=");
        yk_translator_emit(t, ")");
        operand = t->out->count;
        translate_union(t, false);
        is_simple = false;
    }
    yk_translator_accept(t, "]");
    t->depth--;
    if (is_simple) {
        yk_translator_insert(t, start + 1, is_negated ? "^" : "");
        return;
    }
    /* Oniguruma adds the other cases after it has combined the parts, and PCRE2 would before. */
    if (t->ignores_case)
        yk_translator_refuse(t, "a class with nested or negated parts under (?i)");
    yk_translator_insert(t, start, is_negated ? "(?:(?!" : "(?:");
    yk_translator_emit(t, is_negated ? ")(?s:.))" : ")");
}

void yk_translate_character(yk_translator *t)
{
    character_set set;
    if (yk_translator_peek(t) == '[') {
        translate_class(t);
    } else if (read_set(t, false, &set)) {
        yk_translator_emit(t, t->ignores_case ? "(?-i:" : "");
        emit_set(t, &set);
        yk_translator_emit(t, t->ignores_case ? ")" : "");
    } else {
        int32_t code = read_literal(t);
        check_folding(t, code, yk_translator_peek(t));
        emit_literal(t, code);
    }
}

void yk_emit_word_boundary(yk_translator *t, bool is_negated)
{
    const character_set word = {.members = WORD_OUTSIDE_CLASS};
    const char *const before_each[] = {"(?(?<=", is_negated ? ")(?=" : ")(?!",
                                       is_negated ? ")|(?!" : ")|(?="};
    for (size_t i = 0; i < YK_COUNT(before_each); i++) {
        yk_translator_emit(t, before_each[i]);
        emit_set(t, &word);
    }
    yk_translator_emit(t, "))");
}
