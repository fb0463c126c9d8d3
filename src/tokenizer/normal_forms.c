/* NFC, NFD, NFKC and NFKD, on utf8proc's tables. */
#include <utf8proc.h>

#include "tokenizer/stage.h"

/* `tokenizers` normalizes by Unicode 9. These ranges hold every later character, up to Unicode 18,
 * that would decompose, reorder or combine, and no older one that does. U+11A7 is here because
 * some releases of utf8proc swallow it after a Hangul syllable. */
static const struct {
    int32_t first, last;
} inert_ranges[] = {
    {0x558, 0x558},     {0x58B, 0x58C},     {0x5C8, 0x5C9},     {0x7FD, 0x7FD},
    {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},     {0xD3B, 0xD3C},
    {0xEBA, 0xEBA},     {0x11A7, 0x11A7},   {0x1715, 0x1715},   {0x1ABF, 0x1AF0},
    {0x1DF6, 0x1DFA},   {0x209D, 0x209F},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},
    {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C9, 0x107BF}, {0x10D24, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E},
    {0x11839, 0x11A99}, {0x11D42, 0x1612F}, {0x16D63, 0x1B126}, {0x1CCD6, 0x1D128},
    {0x1D250, 0x1D281}, {0x1D6A6, 0x1D6A6}, {0x1DF95, 0x1DFFF}, {0x1E030, 0x1E6F5},
    {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
};

/* The longest is U+FDFA's, with 18. */
enum { MAX_DECOMPOSITION = 32 };

static bool is_inert(int32_t code)
{
    for (size_t i = 0; i < YK_COUNT(inert_ranges) && inert_ranges[i].first <= code; i++)
        if (code <= inert_ranges[i].last)
            return true;
    return false;
}

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

/* A counting sort: utf8proc's own takes quadratic time on a long run of marks. */
static int sort_marks(yk_ids *codes, size_t start, size_t end)
{
    YK_TRY(yk_list_reserve(codes, end - start));
    int32_t *sorted = codes->items + codes->count;
    size_t places[257] = {0};
    for (size_t i = start; i < end; i++)
        places[combining_class(codes->items[i]) + 1]++;
    for (size_t i = 1; i < YK_COUNT(places); i++)
        places[i] += places[i - 1];
    for (size_t i = start; i < end; i++)
        sorted[places[combining_class(codes->items[i])]++] = codes->items[i];
    memcpy(codes->items + start, sorted, (end - start) * sizeof *sorted);
    return YOKE_OK;
}

typedef struct {
    size_t start, end;
} source;

/* The decomposed characters that later ones may still change, and where in `from` each was. */
typedef struct {
    utf8proc_option_t options;
    yk_piece from;
    yk_ids codes;
    YK_LIST(source) sources;
} converter;

/* Orders the waiting characters, composes them if the options say so, and moves them to `out`. */
static int flush(converter *c, yk_rewrite *out)
{
    yk_ids *codes = &c->codes;
    for (size_t start = 0, end = 0; start < codes->count; start = ++end) {
        while (end < codes->count && combining_class(codes->items[end]))
            end++;
        if (end - start > 1)
            YK_TRY(sort_marks(codes, start, end));
    }
    utf8proc_ssize_t count = (utf8proc_ssize_t)codes->count;
    if (count > 1)
        count = utf8proc_normalize_utf32(codes->items, count, c->options);
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        source at = c->sources.items[i];
        if ((size_t)count < codes->count)
            at = (source){c->sources.items[0].start, c->sources.items[codes->count - 1].end};
        YK_TRY(yk_rewrite_put_code(out, c->from, at.start, at.end, codes->items[i]));
    }
    codes->count = c->sources.count = 0;
    return YOKE_OK;
}

/* Only marks, and the vowels and final consonants of Hangul, reach back to what came before. */
static bool reaches_back(int32_t code)
{
    int category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
           combining_class(code) || (code >= 0x1161 && code <= 0x11C2);
}

static int convert(converter *c, yk_rewrite *out)
{
    yk_text text = c->from.text;
    for (size_t at = 0, end = 0; at < text.size; at = end) {
        while (end + 1 < text.size &&
               ((uint8_t)text.data[end] | (uint8_t)text.data[end + 1]) < 0x80)
            end++;
        int32_t code = end > at ? 0 : yk_text_next(text, &end), parts[MAX_DECOMPOSITION];
        if (code == 0 || is_inert(code)) {
            YK_TRY(flush(c, out));
            YK_TRY(yk_rewrite_keep(out, c->from, at, end));
            continue;
        }
        size_t count = utf8proc_decompose_char(code, parts, MAX_DECOMPOSITION, c->options, NULL);
        if (!reaches_back(parts[0]))
            YK_TRY(flush(c, out));
        YK_TRY(yk_list_append(&c->codes, parts, count));
        for (size_t i = 0; i < count; i++)
            YK_TRY(yk_list_push(&c->sources, (source){at, end}));
    }
    return flush(c, out);
}

static int normalize(const void *state, yk_piece from, yk_rewrite *out)
{
    converter c = {.options = *(const int *)state, .from = from};
    int status = convert(&c, out);
    free(c.codes.items);
    free(c.sources.items);
    return status;
}

void yk_choose_normal_form(void *state, const char *form)
{
    *(int *)state = UTF8PROC_STABLE | (strchr(form, 'K') ? UTF8PROC_COMPAT : 0) |
                    (strchr(form, 'C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
}

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)tokenizer;
    yk_choose_normal_form(state, json_string_value(json_object_get(spec, "type")));
    return YOKE_OK;
}

const yk_stage_kind yk_nfc = {"NFC", sizeof(int), load, .normalize = normalize};
const yk_stage_kind yk_nfd = {"NFD", sizeof(int), load, .normalize = normalize};
const yk_stage_kind yk_nfkc = {"NFKC", sizeof(int), load, .normalize = normalize};
const yk_stage_kind yk_nfkd = {"NFKD", sizeof(int), load, .normalize = normalize};
