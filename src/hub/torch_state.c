#include "hub/torch_state.h"

#include <math.h>

#include "hub/torch_read.h"

/* No key of a dict has a line break in practice, and the index under it is checked anyway. */
#define TENSOR_KEY "\ntensor"

/* Objects may refer to each other many times over, and in cycles. */
enum { DEEPEST = 16, MOST_VALUES = 1 << 21, BYTES_PER_VALUE = 64 };

typedef struct {
    yk_torch_reader reader;
    int64_t values_left;
    size_t tensor_room;
} converter;

static int convert(converter *c, const yk_pickled *object, int depth, json_t **value);

static int too_large(const converter *c)
{
    return yk_fail(YOKE_EINVALID, "%s is damaged: it unfolds into too many values; %s",
                   c->reader.file->path, YK_GET_IT_AGAIN);
}

static int spend(converter *c, const char *text)
{
    c->values_left -= 1 + (text ? (int64_t)strlen(text) / BYTES_PER_VALUE : 0);
    return c->values_left < 0 ? too_large(c) : YOKE_OK;
}

static int made(json_t *fresh, json_t **value)
{
    *value = fresh;
    return fresh ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

static int convert_list(converter *c, const yk_pickled *list, int depth, json_t **value)
{
    YK_TRY(made(json_array(), value));
    for (size_t i = 0; i < list->items.count; i++) {
        json_auto_t *item = NULL;
        YK_TRY(convert(c, list->items.items[i], depth + 1, &item));
        YK_TRY(yk_json_push(*value, json_incref(item)));
    }
    return YOKE_OK;
}

static int convert_dict(converter *c, const yk_pickled *dict, int depth, json_t **value)
{
    YK_TRY(made(json_object(), value));
    for (size_t i = 0; i + 1 < dict->items.count; i += 2) {
        const yk_pickled *key = dict->items.items[i];
        char number[24];
        snprintf(number, sizeof number, "%lld", (long long)key->integer);
        const char *name = key->kind == YK_PICKLED_INTEGER ? number : key->text;
        json_auto_t *item = NULL;
        YK_TRY(spend(c, name));
        YK_TRY(convert(c, dict->items.items[i + 1], depth + 1, &item));
        YK_TRY(yk_json_put_bytes(*value, name ? name : "", json_incref(item)));
    }
    return YOKE_OK;
}

static int convert_tensor(converter *c, const yk_pickled *tensor, json_t **value)
{
    const size_t index = c->reader.file->count;
    char name[32];
    if (index == c->tensor_room)
        return too_large(c);
    snprintf(name, sizeof name, "number %zu", index);
    YK_TRY(yk_torch_add_tensor(&c->reader, name, tensor));
    return made(json_pack("{sI}", TENSOR_KEY, (json_int_t)index), value);
}

static int convert_call(converter *c, const yk_pickled *call, int depth, json_t **value)
{
    if (yk_is_plain_tensor(call))
        return convert_tensor(c, call, value);
    if (call->items.count) /* such as an OrderedDict */
        return convert_dict(c, call, depth, value);
    if (call->attributes)
        return convert(c, call->attributes, depth + 1, value);
    const yk_pickled *only =
        call->arguments->items.count == 1 ? call->arguments->items.items[0] : NULL;
    return only && only->kind == YK_PICKLED_TEXT ? convert(c, only, depth + 1, value)
                                                 : made(json_null(), value);
}

/* Release `*value` even on failure. */
static int convert(converter *c, const yk_pickled *object, int depth, json_t **value)
{
    YK_TRY(spend(c, object->text));
    switch (depth > DEEPEST ? YK_PICKLED_OTHER : object->kind) {
    case YK_PICKLED_INTEGER:
        return made(json_integer(object->integer), value);
    case YK_PICKLED_REAL:
        return made(yk_json_number(object->real), value);
    case YK_PICKLED_TEXT:
        return made(json_string_nocheck(object->text), value);
    case YK_PICKLED_COLLECTION:
        return convert_list(c, object, depth, value);
    case YK_PICKLED_DICT:
        return convert_dict(c, object, depth, value);
    case YK_PICKLED_CALL:
        return convert_call(c, object, depth, value);
    default:
        return made(json_null(), value);
    }
}

static int read_root(converter *c, json_t **root)
{
    yk_weight_file *file = c->reader.file;
    const yk_pickled *saved;
    YK_TRY(yk_torch_unpickle(&c->reader, &saved));
    size_t calls = 0;
    for (size_t i = 0; i < c->reader.objects.count; i++)
        calls += c->reader.objects.items[i]->kind == YK_PICKLED_CALL;
    c->tensor_room = calls;
    file->tensors = yk_alloc(calls, sizeof *file->tensors);
    return file->tensors ? convert(c, saved, 0, root) : YOKE_ENOMEM;
}

int yk_torch_state_open(yk_torch_state *state, const char *folder, const char *name)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    YK_TRY(path ? yk_weight_file_start(&state->file, path) : YOKE_ENOMEM);
    converter c = {.reader = {.file = &state->file, .allows_any_name = true},
                   .values_left = MOST_VALUES};
    int status = read_root(&c, &state->root);
    yk_torch_reader_release(&c.reader);
    return status;
}

void yk_torch_state_close(yk_torch_state *state)
{
    yk_weight_file_close(&state->file);
    json_decref(state->root);
    state->root = NULL;
}

const yk_stored_tensor *yk_torch_state_tensor(const yk_torch_state *state, const json_t *value)
{
    const json_t *index = json_object_get(value, TENSOR_KEY);
    const bool is_valid =
        json_is_integer(index) && (uint64_t)json_integer_value(index) < state->file.count;
    return is_valid ? &state->file.tensors[json_integer_value(index)] : NULL;
}

int yk_torch_state_number(const yk_torch_state *state, const json_t *value, double *number)
{
    const yk_stored_tensor *tensor = yk_torch_state_tensor(state, value);
    *number = json_is_number(value) ? json_number_value(value) : NAN;
    if (!tensor || yk_tensor_info_count(&tensor->info) != 1)
        return YOKE_OK;
    if (!strcmp(tensor->type, "F64"))
        return yk_weight_file_bytes(&state->file, tensor->begin, sizeof *number, number);
    float element;
    YK_TRY(yk_weight_file_read(&state->file, tensor, 0, 1, 1, &element));
    *number = element;
    return YOKE_OK;
}
