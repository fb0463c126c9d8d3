/* Upper and lower case, by Python's rules. */
#include <utf8proc.h>

#include "base/unicode.h"
#include "jinja/text.h"
#include "jinja/value.h"

enum { SHARP_S = 0xDF, DOTTED_I = 0x130, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static bool has_case(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LU ||
           utf8proc_tolower(code) != utf8proc_toupper(code);
}

static void write_code(jinja_run *r, yk_bytes *out, int32_t code)
{
    uint8_t bytes[4];
    yk_jinja_write(r, out, (const char *)bytes, (size_t)utf8proc_encode_char(code, bytes));
}

/* A character such as "ß" or "ﬁ" becomes the several that it folds to. */
static void write_capital(jinja_run *r, yk_bytes *out, int32_t code, bool is_title)
{
    utf8proc_category_t category = utf8proc_category(code);
    int32_t folded[4];
    ssize_t count = utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, NULL);
    /* utf8proc gives "ß" a capital of its own, which Python does not use. */
    bool has_title =
        category == UTF8PROC_CATEGORY_LT || (code != SHARP_S && utf8proc_totitle(code) != code);
    if (count < 2 || category == UTF8PROC_CATEGORY_LU || (is_title && has_title)) {
        folded[0] = code;
        count = 1;
    }
    write_code(r, out, is_title ? utf8proc_totitle(folded[0]) : utf8proc_toupper(folded[0]));
    for (ssize_t i = 1; i < count; i++)
        write_code(r, out, is_title ? folded[i] : utf8proc_toupper(folded[i]));
}

static bool ends_word(jinja_span text, size_t at)
{
    return at == text.size || !has_case(yk_jinja_next_code(text, &at));
}

/* `before` is the previous character, or -1 at the start. */
static bool takes_capital(jinja_casing how, int32_t before)
{
    if (how == C_LOWER || how == C_UPPER)
        return how == C_UPPER;
    if (before < 0)
        return true;
    if (how == C_WORDS)
        return yk_is_python_space(before) ||
               (before > 0 && before < 0x80 && strchr("-({[<", before));
    return how == C_TITLE && !has_case(before);
}

json_t *yk_jinja_change_case(jinja_run *r, const json_t *string, jinja_casing how)
{
    jinja_span text = yk_jinja_span(string);
    yk_bytes out = {0};
    int32_t before = -1;
    for (size_t at = 0; at < text.size;) {
        int32_t code = yk_jinja_next_code(text, &at);
        if (takes_capital(how, before))
            write_capital(r, &out, code, how == C_TITLE || how == C_CAPITALIZE);
        else if (code == DOTTED_I)
            yk_jinja_write(r, &out, "i\u0307", 3);
        else if (code == SIGMA && has_case(before) && ends_word(text, at))
            write_code(r, &out, FINAL_SIGMA);
        else
            write_code(r, &out, utf8proc_tolower(code));
        before = code;
    }
    return yk_jinja_finish_string(r, &out);
}
