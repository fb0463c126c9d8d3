#include "data/packing.h"

/* A row, or the part of a long one that fits a pack. */
typedef struct {
    size_t row;
    int32_t start, length;
    size_t bin, turn; /* its pack, and when it was put there */
} piece;

typedef struct {
    int32_t room;
    size_t last_turn;
} bin;

typedef struct {
    const yoke_dataset *rows;
    yoke_dataset *packs;
    int32_t length;
    bool splits, wraps;

    YK_LIST(piece) pieces;
    YK_LIST(bin) bins;
    YK_LIST(size_t) open_bins; /* those that have room */

    /* The pack in the making. */
    yk_ids ids, labels, text_ends;
    bool has_labels, was_cut;
} packer;

static int add_piece(packer *p, piece part)
{
    const yk_row row = yk_dataset_at(p->rows, part.row);
    p->has_labels |= row.labels != NULL;
    p->was_cut |= row.was_cut || (row.length > p->length && !p->splits && !p->wraps);
    YK_TRY(yk_list_append(&p->ids, row.ids + part.start, (size_t)part.length));
    YK_TRY(yk_list_append(&p->labels, (row.labels ? row.labels : row.ids) + part.start,
                          (size_t)part.length));
    return yk_list_push(&p->text_ends, (int32_t)p->ids.count);
}

static int close_pack(packer *p)
{
    const int32_t length = (int32_t)p->ids.count;
    const yk_row pack = {.ids = p->ids.items,
                         .labels = p->has_labels ? p->labels.items : NULL,
                         .length = length,
                         .label_count = p->has_labels ? length : 0,
                         .was_cut = p->was_cut,
                         .text_ends = p->text_ends.items,
                         .text_count = p->wraps ? 0 : (int32_t)p->text_ends.count};
    p->ids.count = p->labels.count = p->text_ends.count = 0;
    p->has_labels = p->was_cut = false;
    return length ? yk_dataset_push(p->packs, pack) : YOKE_OK;
}

/* The rows are joined and cut into blocks, each of which is one text. */
static int wrap(packer *p, size_t first, size_t end)
{
    for (size_t row = first; row < end; row++) {
        const int32_t length = yk_dataset_at(p->rows, row).length;
        for (int32_t start = 0, taken; start < length; start += taken) {
            taken = YK_MIN(length - start, p->length - (int32_t)p->ids.count);
            YK_TRY(add_piece(p, (piece){.row = row, .start = start, .length = taken}));
            if (p->ids.count == (size_t)p->length)
                YK_TRY(close_pack(p));
        }
    }
    return close_pack(p);
}

static int list_pieces(packer *p, size_t first, size_t end)
{
    p->pieces.count = 0;
    for (size_t row = first; row < end; row++) {
        const int32_t whole = yk_dataset_at(p->rows, row).length;
        const int32_t kept = p->splits ? whole : YK_MIN(whole, p->length);
        for (int32_t start = 0, taken; start < kept; start += taken) {
            taken = YK_MIN(kept - start, p->length);
            YK_TRY(yk_list_push(&p->pieces, (piece){.row = row, .start = start, .length = taken}));
        }
    }
    return YOKE_OK;
}

static int compare(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

static int longest_first(const void *first, const void *second)
{
    const piece *a = first, *b = second;
    if (a->length != b->length)
        return compare((size_t)b->length, (size_t)a->length);
    return a->row != b->row ? compare(a->row, b->row) : compare((size_t)a->start, (size_t)b->start);
}

static int by_bin(const void *first, const void *second)
{
    const piece *a = first, *b = second;
    return a->bin != b->bin ? compare(a->bin, b->bin) : compare(a->turn, b->turn);
}

/* Of bins with equal room, the one that has had it for longest is filled first. */
static bool is_tighter(bin a, bin b)
{
    return a.room != b.room ? a.room < b.room : a.last_turn < b.last_turn;
}

/* Its index in `open_bins`, or their count if none has room. */
static size_t find_tightest_bin(const packer *p, int32_t length)
{
    const size_t *open = p->open_bins.items, none = p->open_bins.count;
    size_t best = none;
    for (size_t i = 0; i < p->open_bins.count; i++) {
        const bin candidate = p->bins.items[open[i]];
        if (candidate.room >= length &&
            (best == none || is_tighter(candidate, p->bins.items[open[best]])))
            best = i;
    }
    return best;
}

static int put_in_bin(packer *p, piece *part, size_t turn)
{
    const size_t found = find_tightest_bin(p, part->length);
    if (found == p->open_bins.count) {
        YK_TRY(yk_list_push(&p->open_bins, p->bins.count));
        YK_TRY(yk_list_push(&p->bins, (bin){.room = p->length}));
    }
    part->bin = p->open_bins.items[found];
    part->turn = turn;
    bin *chosen = &p->bins.items[part->bin];
    *chosen = (bin){.room = chosen->room - part->length, .last_turn = turn};
    if (chosen->room == 0)
        p->open_bins.items[found] = p->open_bins.items[--p->open_bins.count];
    return YOKE_OK;
}

/* Best-fit decreasing: each piece, longest first, goes where it leaves the least room. */
static int fit_best(packer *p, size_t first, size_t end)
{
    YK_TRY(list_pieces(p, first, end));
    piece *pieces = p->pieces.items;
    const size_t count = p->pieces.count;
    if (count == 0)
        return YOKE_OK;
    p->bins.count = p->open_bins.count = 0;
    qsort(pieces, count, sizeof *pieces, longest_first);
    for (size_t i = 0; i < count; i++)
        YK_TRY(put_in_bin(p, &pieces[i], i));
    qsort(pieces, count, sizeof *pieces, by_bin);
    for (size_t i = 0; i < count; i++) {
        YK_TRY(add_piece(p, pieces[i]));
        if (i + 1 == count || pieces[i + 1].bin != pieces[i].bin)
            YK_TRY(close_pack(p));
    }
    return YOKE_OK;
}

static int check_row(const yoke_dataset *rows, size_t index)
{
    const yk_row row = yk_dataset_at(rows, index);
    if (row.weight.is_given)
        return yk_fail(YOKE_EINVALID,
                       "a pack would join rows of several weights; remove --weight_column");
    if (row.types || row.text_count || row.has_values || yk_is_padded(row.padding) ||
        (row.labels && row.label_count != row.length))
        return yk_fail(YOKE_EINVALID,
                       "row %zu cannot be packed; it must be one text, with no token types or "
                       "padding, and with a label for each token or none",
                       index);
    return YOKE_OK;
}

static int pack_all(packer *p)
{
    const size_t count = p->rows->rows.count;
    for (size_t first = 0, end; first < count; first = end) {
        end = YK_MIN(first + YOKE_ROWS_PACKED_TOGETHER, count);
        for (size_t row = first; row < end; row++)
            YK_TRY(check_row(p->rows, row));
        YK_TRY(p->wraps ? wrap(p, first, end) : fit_best(p, first, end));
        yk_dataset_rest(p->rows);
        yk_dataset_rest(p->packs);
    }
    return YOKE_OK;
}

int yoke_dataset_pack(yoke_dataset **out, const yoke_dataset *rows, int32_t length,
                      const char *strategy)
{
    packer p = {.rows = rows,
                .length = length,
                .splits = !strcmp(strategy, "bfd_split"),
                .wraps = !strcmp(strategy, "wrapped")};
    *out = NULL;
    if (!p.splits && !p.wraps && strcmp(strategy, "bfd") != 0)
        return yk_fail(YOKE_EINVALID, "packing_strategy must be bfd, bfd_split or wrapped");
    if (length < 1)
        return yk_fail(YOKE_EINVALID, "a pack must have room for a token; %d is too short", length);
    int status = yk_dataset_new_like(&p.packs, rows);
    if (!status)
        status = pack_all(&p);
    free(p.pieces.items);
    free(p.bins.items);
    free(p.open_bins.items);
    free(p.ids.items);
    free(p.labels.items);
    free(p.text_ends.items);
    if (status)
        yoke_dataset_free(p.packs);
    else
        *out = p.packs;
    return status;
}

bool yk_packs_validation(const yoke_options *options)
{
    return YK_GIVEN(options, eval_packing) ? options->eval_packing : options->packing;
}

bool yk_packs_any(const yoke_options *options)
{
    return options->packing || yk_packs_validation(options);
}

static int cut_rows(yoke_dataset **out, const yoke_dataset *rows)
{
    YK_TRY(yk_dataset_new_like(out, rows));
    for (size_t i = 0; i < rows->rows.count; i++) {
        yk_row row = yk_dataset_at(rows, i);
        row.was_cut |= row.length > rows->pack_length;
        row.length = YK_MIN(row.length, rows->pack_length);
        row.label_count = YK_MIN(row.label_count, row.length);
        YK_TRY(yk_dataset_push(*out, row));
    }
    return YOKE_OK;
}

int yk_finish_packing(yoke_dataset *rows, bool is_packed, const yoke_options *options)
{
    yoke_dataset *finished = NULL;
    if (!rows || !rows->pack_length || rows->missing)
        return YOKE_OK;
    int status =
        is_packed ? yoke_dataset_pack(&finished, rows, rows->pack_length, options->packing_strategy)
                  : cut_rows(&finished, rows);
    if (!status) {
        /* The dataset keeps all that reading found out. */
        rows->rows_before_packing = is_packed ? rows->rows.count : 0;
        yk_dataset_swap_rows(rows, finished);
        rows->rows_left_out = 0;
        yk_dataset_seal(rows);
    }
    yoke_dataset_free(finished);
    return status;
}
