/* What the labels that were seen mean: the loss, the classes and their names. */
#include "data/labels.h"

#include <math.h>

#include "data/record.h"
#include "hub/names.h"

enum { MOST_CLASSES = 1 << 20 };

typedef struct {
    yk_label_book *book;
    const yk_reading *reading;
    yk_known_labels known;
    yoke_dataset *rows;
    yk_loss loss;
    bool is_dense; /* a row lists a number for each output, and not the classes that it has */
} resolver;

static const yk_seen_label *first_outside(const yk_label_book *book, double least, double most,
                                          bool whole)
{
    for (const yk_seen_label *label = book->seen.items; label < book->seen.items + book->seen.count;
         label++) {
        double value = json_number_value(label->value);
        if (value < least || value > most || (whole && value != floor(value)))
            return label;
    }
    return NULL;
}

static bool is_regression(const resolver *r)
{
    const yk_label_book *book = r->book;
    const yoke_options *options = r->reading->options;
    if (r->reading->task->head == YK_TOKEN_LABELS)
        return false;
    if (r->known.names && !r->known.may_change)
        return r->known.loss == YK_SQUARED_ERROR;
    if (YK_GIVEN(options, do_regression))
        return options->do_regression;
    if (r->known.names && r->known.loss == YK_SQUARED_ERROR && !book->has_names)
        return true;
    return !book->has_lists && (r->known.names ? book->has_fractions : book->has_reals);
}

static int choose_loss(resolver *r)
{
    const yk_label_book *book = r->book;
    bool is_fixed = r->known.names && !r->known.may_change;
    r->loss = is_regression(r)  ? YK_SQUARED_ERROR
              : book->has_lists ? YK_LOGISTIC_LOSS
                                : YK_CROSS_ENTROPY;
    if (is_fixed && r->loss != r->known.loss)
        return yk_fail(YOKE_EINVALID, "%s: each label must be %s, as the model's are",
                       r->reading->path, book->has_lists ? "a single class" : "a list");
    if (r->loss == YK_SQUARED_ERROR && book->has_names)
        return yk_fail_at_label(book->seen.items, "is not a number, which regression needs");
    bool is_multi_hot = !book->has_names && !book->other_width.path && book->width > 1 &&
                        !first_outside(book, 0, 1, true) &&
                        (!is_fixed || book->width == json_array_size(r->known.names));
    r->is_dense =
        r->loss == YK_SQUARED_ERROR || (book->has_lists && (book->has_reals || is_multi_hot));
    if (r->is_dense && book->other_width.path)
        return yk_blame(book->other_width,
                        yk_fail(YOKE_EINVALID, "the label must have %zu numbers, as the first has",
                                book->width));
    const yk_seen_label *odd = r->loss == YK_SQUARED_ERROR ? first_outside(book, -1e30, 1e30, false)
                               : r->is_dense               ? first_outside(book, 0, 1, false)
                                             : first_outside(book, 0, MOST_CLASSES - 1, true);
    return odd ? yk_fail_at_label(
                     odd, "is out of range; classes are strings or count from 0, null is no "
                          "label, and --do_regression takes other numbers")
               : YOKE_OK;
}

/* Gives each value its class among `names`. Returns the first that has none. */
static const yk_seen_label *classify_by_name(yk_label_book *book, const json_t *names)
{
    for (size_t i = 0; i < book->seen.count; i++)
        book->seen.items[i].class = -1;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *number =
            json_object_get(book->numbers, json_string_value(json_array_get(names, i)));
        if (number)
            book->seen.items[json_integer_value(number)].class = (int32_t)i;
    }
    for (size_t i = 0; i < book->seen.count; i++)
        if (book->seen.items[i].class < 0)
            return &book->seen.items[i];
    return NULL;
}

static int fail_as_unknown(const resolver *r, const yk_seen_label *label)
{
    YK_AUTO_FREE char *names = yk_json_text(r->known.names, 0);
    char problem[400];
    snprintf(problem, sizeof problem,
             "is not among the model's, which are %s; correct it, or train with it",
             yk_printable(names ? names : "").text);
    return yk_fail_at_label(label, problem);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(json_string_value(*(json_t *const *)a), json_string_value(*(json_t *const *)b));
}

static int sorted_names(yk_label_book *book, json_t *names)
{
    YK_AUTO_FREE json_t **values = yk_alloc(book->seen.count, sizeof(json_t *));
    if (!values)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < book->seen.count; i++)
        values[i] = book->seen.items[i].value;
    qsort(values, book->seen.count, sizeof(json_t *), compare_names);
    for (size_t i = 0; i < book->seen.count; i++)
        YK_TRY(yk_json_push(names, json_incref(values[i])));
    classify_by_name(book, names);
    return YOKE_OK;
}

/* Whole numbers are classes as they are. Returns how many there must be. */
static size_t classify_by_number(yk_label_book *book)
{
    size_t count = 0;
    for (size_t i = 0; i < book->seen.count; i++) {
        book->seen.items[i].class = (int32_t)json_number_value(book->seen.items[i].value);
        count = YK_MAX(count, (size_t)book->seen.items[i].class + 1);
    }
    return count;
}

static int choose_names(resolver *r, json_t **names)
{
    yk_label_book *book = r->book;
    size_t known = json_array_size(r->known.names), needed = book->width;
    const yk_seen_label *unknown = r->is_dense ? NULL : classify_by_name(book, r->known.names);
    if (unknown && !book->has_names) {
        needed = classify_by_number(book);
        unknown = first_outside(book, 0, (double)known - 1, true);
    }
    if (known && !unknown && (!r->is_dense || known == needed)) {
        *names = json_incref(r->known.names);
        return YOKE_OK;
    }
    if (known && !r->known.may_change)
        return unknown ? fail_as_unknown(r, unknown)
                       : yk_fail(YOKE_EINVALID,
                                 "%s: each label must have %zu numbers, one for each of the "
                                 "model's outputs",
                                 r->reading->path, known);
    *names = json_array();
    if (book->has_names)
        return sorted_names(book, *names);
    if (!r->is_dense && needed > 100 && needed > 4 * book->seen.count)
        YK_TRY(yk_dataset_remark(
            r->rows, YOKE_LOG_WARNING,
            "the labels are taken as %zu classes, of which %zu occur; if they are "
            "quantities, add --do_regression",
            needed, book->seen.count));
    for (size_t i = 0; i < YK_MAX(needed, r->is_dense ? 1 : 2); i++)
        YK_TRY(yk_json_push(*names, json_sprintf("LABEL_%zu", i)));
    return YOKE_OK;
}

static void write_values(const resolver *r, yk_row row, float *values, size_t count)
{
    memset(values, 0, count * sizeof *values);
    for (int32_t i = 0; i < row.label_count; i++) {
        const yk_seen_label *label = &r->book->seen.items[row.labels[i]];
        values[r->is_dense ? i : label->class] =
            r->is_dense ? (float)json_number_value(label->value) : 1;
    }
}

/* A number for each output takes more room than the rows have, so they are copied. */
static int give_values(const resolver *r, yoke_dataset *rows, yoke_dataset *copy)
{
    size_t count = json_array_size(rows->label_names);
    YK_AUTO_FREE float *values = yk_alloc(count, sizeof *values);
    if (!values)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < rows->rows.count; i++) {
        yk_row row = yk_dataset_at(rows, i);
        if (row.labels) {
            write_values(r, row, values, count);
            row.labels = (const void *)values;
            row.label_count = (int32_t)count;
            row.has_values = true;
        }
        YK_TRY(yk_dataset_push(copy, row));
    }
    yk_dataset_swap_rows(rows, copy);
    return YOKE_OK;
}

static void give_classes(const yk_label_book *book, yoke_dataset *rows)
{
    for (size_t i = 0; i < rows->rows.count; i++) {
        yk_row row = yk_dataset_at(rows, i);
        for (int32_t j = 0; j < row.label_count; j++)
            if (row.labels[j] != YOKE_NO_LABEL)
                ((int32_t *)row.labels)[j] = book->seen.items[row.labels[j]].class;
    }
}

int yk_labels_resolve(yk_label_book *book, const yk_reading *reading, yk_known_labels known,
                      yoke_dataset *rows)
{
    resolver r = {.book = book, .reading = reading, .known = known, .rows = rows};
    if (book->seen.count == 0 && book->rows == 0)
        return YOKE_OK;
    YK_TRY(yk_labels_settle_cells(book, reading, known, rows));
    YK_TRY(choose_loss(&r));
    YK_TRY(choose_names(&r, &rows->label_names));
    if (r.loss == YK_CROSS_ENTROPY && book->has_names && json_array_size(rows->label_names) == 1)
        rows->missing = yk_format(
            "%s has only one label, so there is nothing to tell apart; add rows with others",
            reading->path);
    rows->loss = r.loss;
    if (r.loss == YK_CROSS_ENTROPY) {
        give_classes(book, rows);
        return YOKE_OK;
    }
    yoke_dataset *copy;
    YK_TRY(yoke_dataset_new(&copy));
    int status = give_values(&r, rows, copy);
    yoke_dataset_free(copy);
    return status;
}
