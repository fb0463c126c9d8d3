/* Loading a segmenter, and cutting normalized text. segmenter_text.c has the rest. */
#include "tokenizer/segmenter.h"

#include <math.h>

#include "tokenizer/files.h"

/* An unknown character scores this much below the rarest piece. */
#define UNKNOWN_PENALTY 10.0F

/* A user-defined piece scores this much for each byte after its first, which beats any other cut.
 */
#define USER_DEFINED_BONUS 0.1F

/* A path's score starts from zero again when it passes this size, to keep its precision. */
#define LARGEST_SCORE 100000.0F

static const yk_scored_piece *piece_at(const yk_segmenter *self, int32_t id)
{
    return &self->file.pieces.items[id];
}

/* `id` may be -1. */
static bool is_normal(const yk_segmenter *self, int32_t id)
{
    return id >= 0 && piece_at(self, id)->type == YK_NORMAL_PIECE;
}

static int refuse(const char *what)
{
    return yk_fail(YOKE_EUNSUPPORTED, "a SentencePiece model with %s is not supported; " YK_USE_IDS,
                   what);
}

static int index_pieces(yk_segmenter *self)
{
    self->unknown = -1;
    self->lowest_score = INFINITY;
    for (int32_t id = 0; id < (int32_t)self->file.pieces.count; id++) {
        const yk_scored_piece *piece = piece_at(self, id);
        YK_TRY(yk_trie_insert(&self->pieces, piece->text, id));
        self->longest_piece = YK_MAX(self->longest_piece, piece->text.size);
        if (piece->type == YK_NORMAL_PIECE)
            self->lowest_score = fminf(self->lowest_score, piece->score);
        else if (piece->type == YK_USER_DEFINED_PIECE)
            YK_TRY(yk_trie_insert(&self->user_defined, piece->text, id));
        else if (piece->type == YK_UNKNOWN_PIECE)
            self->unknown = id;
        else if (piece->type == YK_UNUSED_PIECE && self->file.algorithm == YK_BPE_MODEL)
            return refuse("BPE and unused pieces");
    }
    return self->unknown >= 0 ? YOKE_OK
                              : yk_fail(YOKE_EINVALID, "the SentencePiece model has no unknown "
                                                       "piece; get the file again");
}

typedef struct {
    float score;
    int32_t id;
} ranked_piece;

static int compare_ranks(const void *left, const void *right)
{
    const ranked_piece *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->id - b->id;
}

/* Any two neighbours that spell a piece are joined, and all such pairs share its rank. */
static int add_merges_of(yk_segmenter *self, int32_t id)
{
    const yk_text text = piece_at(self, id)->text;
    const int32_t rank = (int32_t)self->merges.products.count;
    YK_TRY(yk_list_push(&self->merges.products, id));
    int32_t node = 0;
    for (size_t at = 1; at < text.size; at++) {
        node = yk_trie_step(&self->pieces, node, text.data[at - 1]);
        const int32_t left = self->pieces.values.items[node];
        const yk_text rest = yk_text_slice(text, at, text.size);
        self->merges.joins_space[(uint8_t)text.data[at - 1]] |= yk_starts_with_visible_space(rest);
        if (!is_normal(self, id) || !is_normal(self, left))
            continue;
        const int32_t right = yk_trie_find(&self->pieces, rest);
        if (is_normal(self, right))
            YK_TRY(yk_map_set(&self->merges.ranks, left, right, rank));
    }
    return YOKE_OK;
}

static int find_merges(yk_segmenter *self)
{
    const size_t count = self->file.pieces.count;
    YK_AUTO_FREE ranked_piece *order = yk_alloc(count, sizeof *order);
    if (!order)
        return YOKE_ENOMEM;
    for (int32_t id = 0; id < (int32_t)count; id++)
        order[id] = (ranked_piece){.score = piece_at(self, id)->score, .id = id};
    qsort(order, count, sizeof *order, compare_ranks);
    for (size_t i = 0; i < count; i++)
        YK_TRY(add_merges_of(self, order[i].id));
    self->merges.cuts_at_spaces =
        is_normal(self, yk_trie_find(&self->pieces, yk_text_of(YK_VISIBLE_SPACE)));
    return YOKE_OK;
}

int yk_segmenter_load(yk_segmenter *self, yk_text file)
{
    YK_TRY(yk_sentencepiece_parse(&self->file, file));
    if (self->file.treat_whitespace_as_suffix)
        return refuse("treat_whitespace_as_suffix");
    if (!self->file.escape_whitespaces)
        return refuse("escape_whitespaces off");
    if (self->file.has_denormalizer)
        return refuse("denormalization rules");
    if (self->file.charsmap.size)
        YK_TRY(yk_charsmap_load(&self->charsmap, self->file.charsmap));
    YK_TRY(index_pieces(self));
    return self->file.algorithm == YK_BPE_MODEL ? find_merges(self) : YOKE_OK;
}

void yk_segmenter_release(yk_segmenter *self)
{
    free(self->file.pieces.items);
    free(self->charsmap.units);
    yk_trie_release(&self->pieces);
    yk_trie_release(&self->user_defined);
    yk_merges_release(&self->merges);
}

static int cut_by_merges(const yk_segmenter *self, yk_text text, yk_word_tokens *out)
{
    for (size_t at = 0, end = 0; at < text.size; at = end) {
        int32_t id = yk_trie_longest(&self->user_defined, text, at, &end);
        if (id < 0) {
            yk_text_next(text, &end);
            id = yk_trie_find(&self->pieces, yk_text_slice(text, at, end));
        }
        YK_TRY(yk_word_tokens_push(out, id < 0 ? self->unknown : id, end));
    }
    return yk_merges_apply(&self->merges, out);
}

/* The best way to reach one byte of the text. The score is a float that sums over the whole text,
 * as in the library, since its rounding decides between cuts such as "aa a" and "a aa". */
typedef struct {
    float score;
    int32_t id, start; /* of its last piece; -1 until the byte is reached */
} arrival;

static void offer(arrival *best, size_t start, size_t end, int32_t id, float total)
{
    if (best[end].start < 0 || total > best[end].score)
        best[end] = (arrival){.score = total, .id = id, .start = (int32_t)start};
}

/* Offers each piece that starts at `start`. */
static void extend_paths(const yk_segmenter *self, yk_text text, size_t start, arrival *best)
{
    const float so_far = best[start].score;
    size_t next = start;
    yk_text_next(text, &next);
    bool has_character = false;
    int32_t node = 0;
    for (size_t end = start; end < text.size;) {
        if ((node = yk_trie_step(&self->pieces, node, text.data[end++])) < 0)
            break;
        const int32_t id = self->pieces.values.items[node];
        if (is_normal(self, id))
            offer(best, start, end, id, so_far + piece_at(self, id)->score);
        else if (id >= 0 && piece_at(self, id)->type == YK_USER_DEFINED_PIECE)
            offer(best, start, end, id, so_far + USER_DEFINED_BONUS * (float)(end - start - 1));
        else
            continue;
        has_character |= end == next;
    }
    if (!has_character)
        offer(best, start, next, self->unknown, so_far + (self->lowest_score - UNKNOWN_PENALTY));
}

/* Makes the first score zero, and moves those of the paths that reach beyond it as much. */
static void restart_scores(arrival *first, size_t reach)
{
    const float offset = first->score;
    for (size_t i = 0; i <= reach; i++)
        first[i].score -= offset;
}

static int cut_by_scores(const yk_segmenter *self, yk_text text, yk_word_tokens *out)
{
    YK_TRY(yk_list_reserve(&out->scratch, (text.size + 1) * sizeof(arrival)));
    arrival *best = (arrival *)out->scratch.items;
    for (size_t at = 0; at <= text.size; at++)
        best[at] = (arrival){.start = -1};
    for (size_t at = 0; at < text.size; yk_text_next(text, &at)) {
        if (fabsf(best[at].score) > LARGEST_SCORE)
            restart_scores(best + at, YK_MIN(self->longest_piece, text.size - at));
        extend_paths(self, text, at, best);
    }

    size_t count = 0;
    for (size_t at = text.size; at; at = (size_t)best[at].start)
        count++;
    YK_TRY(yk_list_reserve(&out->ids, count));
    YK_TRY(yk_list_reserve(&out->ends, count));
    out->ids.count = out->ends.count = count;
    for (size_t at = text.size; at; at = (size_t)best[at].start) {
        out->ids.items[--count] = best[at].id;
        out->ends.items[count] = (int32_t)at;
    }
    return YOKE_OK;
}

int yk_segmenter_cut(const yk_segmenter *self, yk_text text, yk_word_tokens *out)
{
    YK_TRY((self->file.algorithm == YK_BPE_MODEL ? cut_by_merges : cut_by_scores)(self, text, out));
    int32_t *ids = out->ids.items;
    size_t kept = 0;
    for (size_t i = 0; i < out->ids.count; i++) {
        if (!kept || ids[i] != self->unknown || ids[kept - 1] != self->unknown)
            ids[kept++] = ids[i];
        out->ends.items[kept - 1] = out->ends.items[i];
    }
    out->ids.count = out->ends.count = kept;
    return YOKE_OK;
}
