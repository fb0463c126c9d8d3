/* What the labels that were seen mean: the loss, the classes and their names. */
#include "data/labels.h"

#include <math.h>

#include "base/number.h"
#include "base/printable.h"
#include "data/class_names.h"
#include "data/label_checks.h"
#include "data/record.h"

enum { MOST_CLASSES = 1 << 20 };

typedef struct {
    yk_label_map *map;
    const yk_reading *reading;
    yk_known_labels known;
    yoke_dataset *rows;
    yk_loss loss;
    bool is_dense; /* a row lists a number for each output, and not the classes that it has */
} resolver;

static bool is_regression(const resolver *r)
{
    const yk_label_map *map = r->map;
    const yoke_options *options = r->reading->options;
    if (r->reading->task->objective->label_layout == YK_LABEL_PER_TOKEN)
        return false;
    if (r->known.names && !r->known.may_change)
        return r->known.loss == YK_SQUARED_ERROR;
    if (YK_GIVEN(options, do_regression))
        return options->do_regression;
    if (r->known.names && r->known.loss == YK_SQUARED_ERROR && !map->has_names)
        return true;
    bool goes_by_notation = !r->known.names && r->reading->version == YK_FIRST_DATA_VERSION;
    return !map->has_lists && (goes_by_notation ? map->has_reals : map->has_fractions);
}

static int choose_loss(resolver *r)
{
    const yk_label_map *map = r->map;
    bool is_fixed = r->known.names && !r->known.may_change;
    r->loss = is_regression(r) ? YK_SQUARED_ERROR
              : map->has_lists ? YK_LOGISTIC_LOSS
                               : YK_CROSS_ENTROPY;
    if (is_fixed && r->loss != r->known.loss)
        return yk_fail(YOKE_EINVALID, "%s: each label must be %s, as the model's are",
                       r->reading->path, map->has_lists ? "a single class" : "a list");
    if (r->loss == YK_SQUARED_ERROR && map->has_names)
        return yk_fail_at_label(map->seen.items, "is not a number, which regression needs");
    bool is_multi_hot = !map->has_names && !map->other_width.path && map->width > 1 &&
                        !yk_first_label_outside(map, 0, 1, true) &&
                        (!is_fixed || map->width == json_array_size(r->known.names));
    r->is_dense =
        r->loss == YK_SQUARED_ERROR || (map->has_lists && (map->has_reals || is_multi_hot));
    if (r->is_dense && map->other_width.path)
        return yk_blame(map->other_width,
                        yk_fail(YOKE_EINVALID, "the label must have %zu numbers, as the first has",
                                map->width));
    const yk_seen_label *odd = r->loss == YK_SQUARED_ERROR
                                   ? yk_first_label_outside(map, -1e30, 1e30, false)
                               : r->is_dense ? yk_first_label_outside(map, 0, 1, false)
                                             : NULL;
    return odd ? yk_fail_at_label(
                     odd, r->loss == YK_SQUARED_ERROR
                              ? "is out of range; scale the labels down"
                              : "is out of range; a list has classes, or a flag from 0 to 1 for "
                                "each, and --do_regression takes other numbers")
               : YOKE_OK;
}

/* A number is the same class however it is written. */
static json_t *name_of(const yk_seen_label *label)
{
    return json_is_string(label->value)
               ? json_incref(label->value)
               : json_sprintf("%.15g", json_number_value(label->value) + 0.0);
}

/* Gives each value its class among `names`. `*unknown` is the first that has none. */
static int classify_by_name(yk_label_map *map, const json_t *names, const yk_seen_label **unknown)
{
    json_auto_t *classes = NULL;
    YK_TRY(yk_index_classes(names, &classes));
    *unknown = NULL;
    for (size_t i = 0; i < map->seen.count; i++) {
        yk_seen_label *label = &map->seen.items[i];
        json_auto_t *name = name_of(label);
        if (!name)
            return yk_fail(YOKE_ENOMEM, "out of memory");
        const json_t *class = json_object_get(classes, json_string_value(label->cell));
        class = class ? class : json_object_get(classes, json_string_value(name));
        label->class = class ? (int32_t)json_integer_value(class) : -1;
        if (!class && !*unknown)
            *unknown = label;
    }
    return YOKE_OK;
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

static int compare_labels(const void *a, const void *b)
{
    const json_t *x = (*(const yk_seen_label *const *)a)->value;
    const json_t *y = (*(const yk_seen_label *const *)b)->value;
    if (json_is_string(x))
        return strcmp(json_string_value(x), json_string_value(y));
    return (json_number_value(x) > json_number_value(y)) -
           (json_number_value(x) < json_number_value(y));
}

/* The values that occur, in rising order, are the classes. */
static int classify_in_order(yk_label_map *map, json_t *names)
{
    YK_AUTO_FREE yk_seen_label **labels = yk_alloc(map->seen.count, sizeof(yk_seen_label *));
    if (!labels)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < map->seen.count; i++)
        labels[i] = &map->seen.items[i];
    qsort((void *)labels, map->seen.count, sizeof(yk_seen_label *), compare_labels);
    for (size_t i = 0; i < map->seen.count; i++) {
        if (i == 0 || compare_labels((void *)&labels[i - 1], (void *)&labels[i]) != 0)
            YK_TRY(yk_json_push(names, name_of(labels[i])));
        labels[i]->class = (int32_t)json_array_size(names) - 1;
    }
    return YOKE_OK;
}

/* Whole numbers from 0 are classes as they are. Returns how many there must be. */
static size_t classify_by_number(yk_label_map *map)
{
    size_t count = 0;
    for (size_t i = 0; i < map->seen.count; i++) {
        map->seen.items[i].class = (int32_t)json_number_value(map->seen.items[i].value);
        count = YK_MAX(count, (size_t)map->seen.items[i].class + 1);
    }
    return count;
}

/* Where the classes are named "1" to "5", the label 0 is not the first of them. */
static bool has_numeral(const json_t *names)
{
    double number;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (yk_parse_number(json_string_value(json_array_get(names, i)), &number))
            return true;
    return false;
}

/* Sets `*unknown` to a label that the known classes lack, if there is one. */
static int classify_as_known(const resolver *r, const yk_seen_label **unknown)
{
    yk_label_map *map = r->map;
    YK_TRY(classify_by_name(map, r->known.names, unknown));
    if (!*unknown || map->has_names || has_numeral(r->known.names))
        return YOKE_OK;
    *unknown = yk_first_label_outside(map, 0, (double)json_array_size(r->known.names) - 1, true);
    if (!*unknown)
        classify_by_number(map);
    return YOKE_OK;
}

static int name_by_number(size_t count, json_t *names)
{
    json_array_clear(names);
    for (size_t i = 0; i < count; i++)
        YK_TRY(yk_json_push(names, json_sprintf("LABEL_%zu", i)));
    return YOKE_OK;
}

static int make_names(const resolver *r, json_t *names)
{
    yk_label_map *map = r->map;
    if (r->is_dense)
        return name_by_number(YK_MAX(map->width, 1), names);
    YK_TRY(classify_in_order(map, names));
    if (map->has_names)
        return yk_check_named_labels(map, r->reading);
    /* 0 to n - 1 are class numbers already, and get the names that `transformers` gives those. */
    size_t count = r->reading->version == YK_FIRST_DATA_VERSION ? MOST_CLASSES
                                                                : YK_MAX(json_array_size(names), 2);
    if (yk_first_label_outside(map, 0, (double)count - 1, true))
        return yk_check_numeric_labels(map, r->reading, json_array_size(names));
    count = classify_by_number(map);
    return name_by_number(YK_MAX(count, 2), names);
}

static int choose_names(const resolver *r, json_t **names)
{
    size_t known = json_array_size(r->known.names);
    const yk_seen_label *unknown = NULL;
    if (known && !r->is_dense)
        YK_TRY(classify_as_known(r, &unknown));
    if (known && !unknown && (!r->is_dense || known == r->map->width)) {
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
    return make_names(r, *names);
}

static bool has_word_labels(const yk_label_map *map)
{
    for (size_t i = 0; map->has_names && i < map->seen.count; i++) {
        const char *name = json_string_value(map->seen.items[i].value);
        if (!yk_name_is_among(name, "0|1|-1|false|true|LABEL_0|LABEL_1"))
            return true;
    }
    return false;
}

static void write_values(const resolver *r, yk_row row, float *values, size_t count)
{
    memset(values, 0, count * sizeof *values);
    for (int32_t i = 0; i < row.label_count; i++) {
        const yk_seen_label *label = &r->map->seen.items[row.labels[i]];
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

static void give_classes(const yk_label_map *map, yoke_dataset *rows)
{
    for (size_t i = 0; i < rows->rows.count; i++) {
        yk_row row = yk_dataset_at(rows, i);
        for (int32_t j = 0; j < row.label_count; j++)
            if (row.labels[j] != YOKE_NO_LABEL)
                ((int32_t *)row.labels)[j] = map->seen.items[row.labels[j]].class;
    }
}

int yk_labels_resolve(yk_label_map *map, const yk_reading *reading, yk_known_labels known,
                      yoke_dataset *rows)
{
    resolver r = {.map = map, .reading = reading, .known = known, .rows = rows};
    if (map->seen.count == 0 && map->rows == 0)
        return YOKE_OK;
    YK_TRY(yk_labels_settle_cells(map, rows));
    YK_TRY(yk_check_comma_labels(map, reading, known));
    YK_TRY(choose_loss(&r));
    YK_TRY(choose_names(&r, &rows->label_names));
    if (r.loss == YK_CROSS_ENTROPY && json_array_size(rows->label_names) == 1)
        rows->missing = yk_format(
            "%s has only one label, so there is nothing to tell apart; add rows with others",
            reading->path);
    rows->loss = r.loss;
    rows->has_word_labels = has_word_labels(map);
    if (r.loss == YK_CROSS_ENTROPY) {
        give_classes(map, rows);
        return YOKE_OK;
    }
    yoke_dataset *copy;
    YK_TRY(yoke_dataset_new(&copy));
    int status = give_values(&r, rows, copy);
    yoke_dataset_free(copy);
    return status;
}
