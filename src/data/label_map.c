/* Notes the distinct labels as rows are read. */
#include <math.h>
#include <strings.h>

#include "data/class_names.h"
#include "data/labels.h"
#include "hub/names.h"

enum { MOST_CASES_COMPARED = 1000 };

int yk_fail_at_label(const yk_seen_label *label, const char *problem)
{
    YK_AUTO_FREE char *shown =
        yk_json_text(label->cell ? label->cell : label->value, JSON_ENCODE_ANY);
    return yk_blame(label->place, yk_fail(YOKE_EINVALID, "the label %s %s",
                                          yk_printable(shown ? shown : "").text, problem));
}

const yk_seen_label *yk_first_label_outside(const yk_label_map *book, double least, double most,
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

static yk_text trimmed(const json_t *string)
{
    return yk_trim((yk_text){json_string_value(string), json_string_length(string)});
}

static bool is_no_label(const json_t *value, yk_place place)
{
    double number = json_number_value(value);
    if (json_is_string(value) && place.separator)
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
    if (name && label->place.separator) {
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

static int intern(yk_label_map *book, json_t *given, yk_place place, int32_t *number)
{
    yk_seen_label label = {.place = place, .class = -1};
    int status = read_label(given, &label);
    json_auto_t *value = label.value, *cell = label.cell;
    YK_TRY(status);
    if (!cell && book->seen.count && json_is_string(value) != book->has_names)
        return yk_fail(YOKE_EINVALID, "the labels mix strings and numbers; use one kind");
    char digits[32];
    const char *key = json_string_value(cell ? cell : value);
    if (!key && snprintf(digits, sizeof digits, "%.17g", json_number_value(value)))
        key = digits;
    book->has_names |= json_is_string(value);
    book->has_reals |= json_is_real(value);
    book->has_fractions |= json_number_value(value) != floor(json_number_value(value));
    if (!book->numbers)
        book->numbers = json_object();
    if (!json_object_get(book->numbers, key)) {
        YK_TRY(yk_json_put(book->numbers, key, json_integer((json_int_t)book->seen.count)));
        YK_TRY(yk_list_push(&book->seen, label));
        json_incref(value);
        json_incref(cell);
    }
    *number = (int32_t)json_integer_value(json_object_get(book->numbers, key));
    return YOKE_OK;
}

static int note_words(yk_label_map *book, yk_example *example, yk_place place)
{
    for (size_t i = 0; example->label && i < example->labels.count; i++) {
        int32_t *label = &example->labels.items[i];
        json_t *value = *label < 0 ? NULL : json_array_get(example->label, (size_t)*label);
        *label = YOKE_NO_LABEL;
        if (!is_no_label(value, place))
            YK_TRY(intern(book, value, place, label));
    }
    return YOKE_OK;
}

int yk_labels_note(yk_label_map *book, yk_label_layout layout, yk_example *example, yk_place place)
{
    if (layout == YK_LABEL_PER_TOKEN)
        return note_words(book, example, place);
    if (is_no_label(example->label, place))
        return YOKE_OK;
    bool is_list = json_is_array(example->label);
    size_t count = is_list ? json_array_size(example->label) : 1;
    if (book->rows++ == 0) {
        book->has_lists = is_list;
        book->width = count;
    }
    if (is_list != book->has_lists)
        return yk_fail(YOKE_EINVALID,
                       "some labels are lists and some are not; make all of them lists");
    if (count != book->width && !book->other_width.path)
        book->other_width = place;
    YK_TRY(yk_list_reserve(&example->labels, count));
    for (size_t i = 0; i < count; i++)
        YK_TRY(intern(book, is_list ? json_array_get(example->label, i) : example->label, place,
                      &example->labels.items[example->labels.count++]));
    example->has_labels = true;
    return YOKE_OK;
}

static const yk_seen_label *first_written(const yk_label_map *book, yk_notation notation)
{
    for (size_t i = 0; i < book->seen.count; i++)
        if (book->seen.items[i].cell && book->seen.items[i].notation == notation)
            return &book->seen.items[i];
    return NULL;
}

static int check_notation(const yk_label_map *book)
{
    const yk_seen_label *comma = first_written(book, YK_WITH_COMMA),
                        *unsure = first_written(book, YK_AMBIGUOUS);
    if ((comma || unsure) && first_written(book, YK_WITH_POINT))
        return yk_fail_at_label(comma ? comma : unsure,
                                "has a comma, and others have a point; write all in one way");
    if (unsure && !comma && unsure->place.separator != ';')
        return yk_fail_at_label(unsure, YK_AMBIGUITY);
    return YOKE_OK;
}

static int warn_of_cases(const yk_label_map *book, yoke_dataset *rows)
{
    const yk_seen_label *seen = book->seen.items;
    for (size_t i = 0; i < YK_MIN(book->seen.count, MOST_CASES_COMPARED); i++)
        for (size_t j = 0; j < i; j++)
            if (!strcasecmp(json_string_value(seen[i].value), json_string_value(seen[j].value)))
                return yk_dataset_remark(rows, YOKE_LOG_WARNING,
                                         "the label \"%s\", at %s, differs from another only in "
                                         "its case, and is a class of its own",
                                         yk_printable(json_string_value(seen[i].value)).text,
                                         yk_show_place(seen[i].place).text);
    return YOKE_OK;
}

int yk_labels_settle_cells(yk_label_map *book, yoke_dataset *rows)
{
    const yk_seen_label *word = first_written(book, YK_NOT_A_NUMBER),
                        *whole = first_written(book, YK_WHOLE_NUMBER);
    if (word && book->has_reals)
        return yk_fail_at_label(word,
                                "is not a number, as others are; for no label, empty the cell");
    if (!book->has_names)
        return check_notation(book);
    if (word && whole)
        YK_TRY(yk_dataset_remark(rows, YOKE_LOG_WARNING,
                                 "the label \"%s\", at %s, is not a number, so all labels are "
                                 "names; for no label, empty the cell",
                                 yk_printable(json_string_value(word->cell)).text,
                                 yk_show_place(word->place).text));
    for (yk_seen_label *label = book->seen.items; label < book->seen.items + book->seen.count;
         label++) {
        if (label->cell) {
            json_decref(label->value);
            label->value = json_incref(label->cell);
        } else if (!json_is_string(label->value)) {
            return yk_fail_at_label(label, "is a number, and others are names; use one kind");
        }
    }
    return warn_of_cases(book, rows);
}

void yk_labels_release(yk_label_map *book)
{
    for (size_t i = 0; i < book->seen.count; i++) {
        json_decref(book->seen.items[i].value);
        json_decref(book->seen.items[i].cell);
    }
    free(book->seen.items);
    json_decref(book->numbers);
}
