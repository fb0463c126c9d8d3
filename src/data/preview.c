/* A row as people read it. */
#include "data/dataset.h"

static int put_numbers(json_t *out, const char *key, const int32_t *numbers, int32_t count)
{
    YK_TRY(yk_json_put(out, key, json_array()));
    for (int32_t i = 0; i < count; i++)
        YK_TRY(yk_json_push(json_object_get(out, key), json_integer(numbers[i])));
    return YOKE_OK;
}

int yoke_dataset_describe_row(const yoke_dataset *dataset, size_t index,
                              const yoke_tokenizer *tokenizer, char **json)
{
    *json = NULL;
    YK_TRY(yk_dataset_check_index(dataset, index));
    yk_row row = yk_dataset_at(dataset, index);
    json_auto_t *out = json_object();
    YK_AUTO_FREE char *text = NULL;
    size_t size = 0;
    YK_TRY(put_numbers(out, "input_ids", row.ids, row.length));
    if (dataset->task && !strcmp(dataset->task, "classification"))
        YK_TRY(yk_json_put(out, "label", row.labels ? json_integer(*row.labels) : json_null()));
    else
        YK_TRY(put_numbers(out, "labels", row.labels ? row.labels : row.ids,
                           row.labels ? row.label_count : row.length));
    if (tokenizer)
        YK_TRY(yoke_tokenizer_decode(tokenizer, row.ids, (size_t)row.length, false, &text, &size));
    YK_TRY(yk_json_put(out, "text", text ? json_stringn(text, size) : json_null()));
    *json = yk_json_text(out, 0);
    return *json ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}
