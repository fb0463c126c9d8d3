/* Notes the distinct labels as rows are read. */
#include <math.h>
#include <strings.h>

#include "base/printable.h"
#include "data/class_names.h"
#include "data/labels.h"

enum { MOST_CASES_COMPARED = 1000 };

int yk_fail_at_label(const yk_seen_label *label, const char *problem)
{
    YK_AUTO_FREE char *shown =
        yk_json_text(label->cell ? label->cell : label->value, JSON_ENCODE_ANY);
    return yk_blame(label->location, yk_fail(YOKE_EINVALID, "the label %s %s",
                                             yk_printable(shown ? shown : "").text, problem));
}

const yk_seen_label *yk_first_label_outside(const yk_label_map *map, double least, double most,
                                            bool whole)
{
    for (const yk_seen_label *label = map->seen.items; label < map->seen.items + map->seen.count;
         label++) {
        double value = json_number_value(label->value);
        if (value < least || value > most || (whole && value != floor(value)))
            return label;
    }
    return NULL;
}

static yk_text trimmed(const json_t *string)
{
    return yk_trim((yk_text){json_string_value(string), json_string_length(string)});
}

static bool is_no_label(const json_t *value, yk_location location)
{
    double number = json_number_value(value);
    if (json_is_string(value) && location.separator)
        yk_cell_number(trimmed(value), &number);
    return !value || json_is_null(value) || number == YOKE_NO_LABEL ||
           (json_is_string(value) && !trimmed(value).size);
}

static int read_label(json_t *value, yk_seen_label *label)
{
    double number = 0;
    json_auto_t *name = NULL;
    if (json_is_string(value)) {
        YK_TRY(yk_class_name(trimmed(value), &name));
        value = name;
    }
    if (name && label->location.separator) {
        label->notation = yk_cell_number(trimmed(name), &number);
        label->cell = json_incref(name);
    }
    label->value = json_is_boolean(value) ? json_string(json_is_true(value) ? "true" : "false")
                   : !label->notation     ? json_incref(value)
                   : label->notation == YK_WHOLE_NUMBER && fabs(number) < 0x1p53
                       ? json_integer((json_int_t)number)
                       : json_real(number);
    if (!value || !label->value)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    return json_is_string(label->value) || json_is_number(label->value)
               ? YOKE_OK
               : yk_fail(YOKE_EINVALID, "a label must be a string, a number, or a list of those");
}

static int intern(yk_label_map *map, json_t *given, yk_location location, int32_t *number)
{
    yk_seen_label label = {.location = location, .class = -1};
    int status = read_label(given, &label);
    json_auto_t *value = label.value, *cell = label.cell;
    YK_TRY(status);
    if (!cell && map->seen.count && json_is_string(value) != map->has_names)
        return yk_fail(YOKE_EINVALID, "the labels mix strings and numbers; use one kind");
    char digits[32];
    const char *key = json_string_value(cell ? cell : value);
    if (!key && snprintf(digits, sizeof digits, "%.17g", json_number_value(value)))
        key = digits;
    map->has_names |= json_is_string(value);
    map->has_reals |= json_is_real(value);
    map->has_fractions |= json_number_value(value) != floor(json_number_value(value));
    if (!map->numbers)
        map->numbers = json_object();
    if (!json_object_get(map->numbers, key)) {
        YK_TRY(yk_json_put(map->numbers, key, json_integer((json_int_t)map->seen.count)));
        YK_TRY(yk_list_push(&map->seen, label));
        json_incref(value);
        json_incref(cell);
    }
    *number = (int32_t)json_integer_value(json_object_get(map->numbers, key));
    return YOKE_OK;
}

static int note_words(yk_label_map *map, yk_example *example, yk_location location)
{
    for (size_t i = 0; example->label && i < example->labels.count; i++) {
        int32_t *label = &example->labels.items[i];
        json_t *value = *label < 0 ? NULL : json_array_get(example->label, (size_t)*label);
        *label = YOKE_NO_LABEL;
        if (!is_no_label(value, location))
            YK_TRY(intern(map, value, location, label));
    }
    return YOKE_OK;
}

int yk_labels_note(yk_label_map *map, yk_label_layout layout, yk_example *example,
                   yk_location location)
{
    if (layout == YK_LABEL_PER_TOKEN)
        return note_words(map, example, location);
    if (is_no_label(example->label, location))
        return YOKE_OK;
    bool is_list = json_is_array(example->label);
    size_t count = is_list ? json_array_size(example->label) : 1;
    if (map->rows++ == 0) {
        map->has_lists = is_list;
        map->width = count;
    }
    if (is_list != map->has_lists)
        return yk_fail(YOKE_EINVALID,
                       "some labels are lists and some are not; make all of them lists");
    if (count != map->width && !map->other_width.path)
        map->other_width = location;
    YK_TRY(yk_list_reserve(&example->labels, count));
    for (size_t i = 0; i < count; i++)
        YK_TRY(intern(map, is_list ? json_array_get(example->label, i) : example->label, location,
                      &example->labels.items[example->labels.count++]));
    example->has_labels = true;
    return YOKE_OK;
}

static const yk_seen_label *first_written(const yk_label_map *map, yk_notation notation)
{
    for (size_t i = 0; i < map->seen.count; i++)
        if (map->seen.items[i].cell && map->seen.items[i].notation == notation)
            return &map->seen.items[i];
    return NULL;
}

static int check_notation(const yk_label_map *map)
{
    const yk_seen_label *comma = first_written(map, YK_WITH_COMMA),
                        *unsure = first_written(map, YK_AMBIGUOUS);
    if ((comma || unsure) && first_written(map, YK_WITH_POINT))
        return yk_fail_at_label(comma ? comma : unsure,
                                "has a comma, and others have a point; write all in one way");
    if (unsure && !comma && unsure->location.separator != ';')
        return yk_fail_at_label(unsure, YK_AMBIGUITY);
    return YOKE_OK;
}

static int warn_of_cases(const yk_label_map *map, yoke_dataset *rows)
{
    const yk_seen_label *seen = map->seen.items;
    for (size_t i = 0; i < YK_MIN(map->seen.count, MOST_CASES_COMPARED); i++)
        for (size_t j = 0; j < i; j++)
            if (!strcasecmp(json_string_value(seen[i].value), json_string_value(seen[j].value)))
                return yk_dataset_remark(rows, YOKE_LOG_WARNING,
                                         "the label \"%s\", at %s, differs from another only in "
                                         "its case, and is a class of its own",
                                         yk_printable(json_string_value(seen[i].value)).text,
                                         yk_show_location(seen[i].location).text);
    return YOKE_OK;
}

int yk_labels_settle_cells(yk_label_map *map, yoke_dataset *rows)
{
    const yk_seen_label *word = first_written(map, YK_NOT_A_NUMBER),
                        *whole = first_written(map, YK_WHOLE_NUMBER);
    if (word && map->has_reals)
        return yk_fail_at_label(word,
                                "is not a number, as others are; for no label, empty the cell");
    if (!map->has_names)
        return check_notation(map);
    if (word && whole)
        YK_TRY(yk_dataset_remark(rows, YOKE_LOG_WARNING,
                                 "the label \"%s\", at %s, is not a number, so all labels are "
                                 "names; for no label, empty the cell",
                                 yk_printable(json_string_value(word->cell)).text,
                                 yk_show_location(word->location).text));
    for (yk_seen_label *label = map->seen.items; label < map->seen.items + map->seen.count;
         label++) {
        if (label->cell) {
            json_decref(label->value);
            label->value = json_incref(label->cell);
        } else if (!json_is_string(label->value)) {
            return yk_fail_at_label(label, "is a number, and others are names; use one kind");
        }
    }
    return warn_of_cases(map, rows);
}

void yk_labels_release(yk_label_map *map)
{
    for (size_t i = 0; i < map->seen.count; i++) {
        json_decref(map->seen.items[i].value);
        json_decref(map->seen.items[i].cell);
    }
    free(map->seen.items);
    json_decref(map->numbers);
}
