#include "data/label_checks.h"

#include <math.h>

/* More whole numbers than this, with gaps between them, may well be quantities. */
enum { MOST_RATINGS = 11 };

/* With fewer rows, it means nothing that each has a label of its own. */
enum { FEWEST_ROWS_TO_JUDGE = 20 };

#define AS_CLASSES "To take the labels as they are, add --do_regression false"

static bool is_settled(const yk_label_map *map, const yk_reading *reading)
{
    return YK_GIVEN(reading->options, do_regression) || map->has_lists ||
           reading->task->objective->label_layout == YK_LABEL_PER_TOKEN ||
           reading->version == YK_FIRST_DATA_VERSION;
}

int yk_check_numeric_labels(const yk_label_map *map, const yk_reading *reading, size_t count)
{
    if (is_settled(map, reading))
        return YOKE_OK;
    if (count > MOST_RATINGS && yk_first_label_outside(map, 0, (double)count, true) &&
        (map->has_reals || 2 * count > map->rows))
        return yk_fail(YOKE_EINVALID,
                       "%s: its %zu labels are whole numbers with %zu values, which may be "
                       "quantities or classes. Add --do_regression true for quantities; or "
                       "--do_regression false for classes",
                       reading->path, map->rows, count);
    const yk_seen_label *negative = yk_first_label_outside(map, 0, INFINITY, true);
    if (negative && count > 3 && !yk_first_label_outside(map, -1, (double)count - 2, true))
        return yk_fail_at_label(negative, "beside classes that count from 0 often means no label; "
                                          "write null, or empty the cell. " AS_CLASSES);
    return YOKE_OK;
}

/* Where people write a decimal comma, they separate cells with semicolons. */
int yk_check_comma_labels(const yk_label_map *map, const yk_reading *reading, yk_known_labels known)
{
    const yk_seen_label *comma = NULL;
    bool has_whole = false;
    for (size_t i = map->seen.count; i-- > 0;) {
        const yk_seen_label *label = &map->seen.items[i];
        if (json_number_value(label->value) < 0) /* no list of classes has one */
            return YOKE_OK;
        has_whole |= label->notation == YK_WHOLE_NUMBER;
        if (label->notation == YK_WITH_COMMA && label->location.separator != ';')
            comma = label;
    }
    if (!comma || !has_whole || reading->options->do_regression || map->has_names ||
        (known.names && known.loss == YK_SQUARED_ERROR) ||
        reading->version == YK_FIRST_DATA_VERSION)
        return YOKE_OK;
    return yk_fail_at_label(comma, "may be several classes or a decimal; for classes write every "
                                   "label as a list, such as [8, 20], or for quantities add "
                                   "--do_regression");
}

/* Whether the name is several of the map's, between commas, semicolons or bars. */
static bool joins_others(const yk_label_map *map, const char *name)
{
    size_t parts = 0;
    while (*name) {
        size_t length = strcspn(name, ",;|");
        const yk_text part = yk_trim((yk_text){name, length});
        if (!json_object_getn(map->numbers, part.data, part.size))
            return false;
        parts++;
        name += length + (name[length] != '\0');
    }
    return parts > 1;
}

int yk_check_named_labels(const yk_label_map *map, const yk_reading *reading)
{
    if (is_settled(map, reading))
        return YOKE_OK;
    const yk_seen_label *tag = NULL;
    bool has_outside = false;
    for (size_t i = map->seen.count; i-- > 0;) {
        const yk_seen_label *label = &map->seen.items[i];
        const char *name = json_string_value(label->value);
        if (joins_others(map, name))
            return yk_fail_at_label(label,
                                    "joins other labels; for several classes in a row, write "
                                    "every label as a list, such as [\"a\", \"b\"]. " AS_CLASSES);
        has_outside |= !strcmp(name, "O") || !strncmp(name, "O ", 2) || strstr(name, " O ");
        tag = !strncmp(name, "B-", 2) || strstr(name, " B-") ? label : tag;
    }
    if (tag && has_outside)
        return yk_fail_at_label(tag,
                                "tags words; give each sentence one record, with its \"tokens\" "
                                "and \"labels\" as lists, or save the data as CoNLL. " AS_CLASSES);
    if (map->rows >= FEWEST_ROWS_TO_JUDGE && 10 * map->seen.count > 9 * map->rows)
        return yk_fail(
            YOKE_EINVALID,
            "%s: nearly every one of its %zu labels occurs once, so they are not classes; "
            "--target_column has a decoder or T5 learn to write them. " AS_CLASSES,
            reading->path, map->rows);
    return YOKE_OK;
}
