#include "tokenizer/regex.h"

static int fail_with(int pcre2_error)
{
    PCRE2_UCHAR reason[128] = {0};
    pcre2_get_error_message(pcre2_error, reason, sizeof reason);
    bool no_memory = pcre2_error == PCRE2_ERROR_NOMEMORY || pcre2_error == PCRE2_ERROR_HEAP_FAILED;
    return yk_fail(no_memory ? YOKE_ENOMEM : YOKE_EUNSUPPORTED,
                   "PCRE2 failed on the tokenizer's pattern: %s", (const char *)reason);
}

int yk_regex_compile(yk_regex *regex, const char *pattern, yk_regex_use use)
{
    int error = 0;
    PCRE2_SIZE at = 0;
    regex->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C |
                                    (use == YK_REGEX_ANCHORED ? PCRE2_ANCHORED : 0),
                                &error, &at, NULL);
    if (!regex->code)
        return fail_with(error);
    regex->native = pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0;
    return YOKE_OK;
}

int yk_regex_search(const yk_regex *regex, pcre2_match_data *scratch, yk_text text, size_t from,
                    size_t *start, size_t *end)
{
    /* Checking the UTF-8 again for every word would take quadratic time. */
    const uint32_t options = PCRE2_NO_UTF_CHECK;
    PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    int found = PCRE2_ERROR_JIT_STACKLIMIT;
    if (regex->native)
        found = pcre2_jit_match(regex->code, subject, text.size, from, options, scratch, NULL);
    /* A group that repeats thousands of times outgrows the stack. The interpreter has the heap. */
    if (found == PCRE2_ERROR_JIT_STACKLIMIT)
        found = pcre2_match(regex->code, subject, text.size, from, options | PCRE2_NO_JIT, scratch,
                            NULL);
    *start = found >= 0 ? pcre2_get_ovector_pointer(scratch)[0] : YK_NO_MATCH;
    *end = found >= 0 ? pcre2_get_ovector_pointer(scratch)[1] : YK_NO_MATCH;
    return found >= 0 || found == PCRE2_ERROR_NOMATCH ? YOKE_OK : fail_with(found);
}

int yk_regex_match(const yk_regex *regex, pcre2_match_data *scratch, yk_text text, size_t at,
                   size_t *end)
{
    size_t start;
    YK_TRY(yk_regex_search(regex, scratch, text, at, &start, end));
    if (start != at)
        *end = at;
    return YOKE_OK;
}
