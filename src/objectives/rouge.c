#include <utf8proc.h>

#include "base/counter_random.h"
#include "objectives/metrics.h"

/* Each word is known by a hash of its letters. */
typedef YK_LIST(uint64_t) words;

/* Chinese and Japanese have no spaces between words. */
static bool stands_alone(int32_t code)
{
    return (code >= 0x3040 && code <= 0x9FFF) || (code >= 0x20000 && code <= 0x3FFFF);
}

static int split(const char *text, words *out)
{
    bool in_word = false;
    for (ssize_t length; *text; text += YK_MAX(length, 1)) {
        int32_t code;
        length = utf8proc_iterate((const uint8_t *)text, -1, &code);
        int category = utf8proc_category(code);
        bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
        if (is_letter && (!in_word || stands_alone(code)))
            YK_TRY(yk_list_push(out, 0));
        if (is_letter)
            out->items[out->count - 1] =
                yk_random_fold(out->items[out->count - 1], (uint64_t)utf8proc_tolower(code));
        in_word = is_letter && !stands_alone(code);
    }
    return YOKE_OK;
}

static int compare(const words *a, const words *b, double *score)
{
    YK_AUTO_FREE size_t *longest = yk_alloc(b->count + 1, sizeof *longest);
    if (!longest)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < a->count; i++) {
        for (size_t j = 0, diagonal = 0; j < b->count; j++) {
            size_t above = longest[j + 1];
            longest[j + 1] = a->items[i] == b->items[j] ? diagonal + 1 : YK_MAX(above, longest[j]);
            diagonal = above;
        }
    }
    *score = yk_f1((yk_tally){.right = (int64_t)longest[b->count],
                              .predicted = (int64_t)a->count,
                              .actual = (int64_t)b->count});
    return YOKE_OK;
}

int yk_rouge_l(const char *predicted, const char *actual, double *score)
{
    words a = {0}, b = {0};
    int status = split(predicted, &a);
    if (!status)
        status = split(actual, &b);
    if (!status)
        status = compare(&a, &b, score);
    free(a.items);
    free(b.items);
    return status;
}
