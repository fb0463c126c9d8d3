/* What torch.save() writes: a pickled dict of tensors, each a view of a storage. The storages are
 * members of a zip archive or, before PyTorch 1.6, follow the pickle. */
#include "hub/torch_read.h"

#include <string.h>

#include "base/printable.h"
#include "hub/zip.h"

enum { LARGEST_PICKLE = 1 << 26 };

static const yk_pickled nothing;

static const yk_pickled *item(const yk_pickled *collection, size_t index)
{
    return collection && index < collection->items.count ? collection->items.items[index]
                                                         : &nothing;
}

static int64_t count_in(const yk_pickled *object)
{
    return object->kind == YK_PICKLED_INTEGER ? object->integer : -1;
}

static bool is_global(const yk_pickled *object, const char *name)
{
    return object && object->kind == YK_PICKLED_GLOBAL && !strcmp(object->text, name);
}

typedef struct {
    const char *class_name, *type;
    int64_t element_size;
} storage_type;

static const storage_type types[] = {
    {"torch\nFloatStorage", "F32", 4},     {"torch\nHalfStorage", "F16", 2},
    {"torch\nBFloat16Storage", "BF16", 2}, {"torch\nDoubleStorage", "F64", 8},
    {"torch\nLongStorage", "I64", 8},      {"torch\nIntStorage", "I32", 4},
    {"torch\nShortStorage", "I16", 2},     {"torch\nCharStorage", "I8", 1},
    {"torch\nByteStorage", "U8", 1},       {"torch\nBoolStorage", "BOOL", 1},
};

const char *yk_torch_storage_class(const char *type)
{
    for (size_t i = 0; i < YK_COUNT(types); i++)
        if (!strcmp(type, types[i].type))
            return types[i].class_name;
    return NULL;
}

/* Of a persistent id: ("storage", class, key, device, elements). NULL if it is unknown. */
static const storage_type *type_of(const yk_pickled *id)
{
    for (size_t i = 0; i < YK_COUNT(types); i++)
        if (is_global(item(id, 1), types[i].class_name) && item(id, 2)->text)
            return &types[i];
    return NULL;
}

typedef struct {
    char text[80];
} member_name;

static member_name member_for(const char *key)
{
    member_name name;
    snprintf(name.text, sizeof name.text, "data/%s", key);
    return name;
}

/* Nothing would run either way, but a file that asks for more is not plain weights. */
static int check_globals(const yk_torch_reader *r)
{
    for (size_t i = 0; i < r->objects.count; i++) {
        const yk_pickled *object = r->objects.items[i];
        if (object->kind != YK_PICKLED_GLOBAL || is_global(object, "collections\nOrderedDict") ||
            !strncmp(object->text, "torch._utils\n_rebuild_", strlen("torch._utils\n_rebuild_")) ||
            (!strncmp(object->text, "torch\n", strlen("torch\n")) &&
             strstr(object->text, "Storage")))
            continue;
        for (char *line_end; (line_end = strchr(object->text, '\n'));)
            *line_end = '.';
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s is not plain weights: it asks for %s, and yoke runs nothing from a "
                       "file; use a model that save_pretrained() wrote",
                       r->file->path, yk_printable(object->text).text);
    }
    return YOKE_OK;
}

static int unpickle(yk_torch_reader *r, int64_t size, size_t *at, const yk_pickled **result)
{
    int status = yk_unpickle(r->pickles, (size_t)size, at, &r->objects, result);
    if (status == YOKE_EINVALID)
        return yk_fail(status, "%s is not %s from PyTorch: %s; %s", r->file->path,
                       r->allows_any_name ? "a file" : "weights", yoke_error_last(),
                       YK_GET_IT_AGAIN);
    return status || r->allows_any_name ? status : check_globals(r);
}

static int read_pickles(yk_torch_reader *r, int64_t offset, int64_t size)
{
    return (r->pickles = yk_alloc(size, 1))
               ? yk_weight_file_bytes(r->file, offset, size, r->pickles)
               : YOKE_ENOMEM;
}

static int64_t member_field(const yk_torch_reader *r, const char *name, size_t index)
{
    return json_integer_value(json_array_get(json_object_get(r->members, name), index));
}

static int read_archive(yk_torch_reader *r, const yk_pickled **dict)
{
    char order[4] = "";
    YK_TRY(yk_zip_list(r->file, r->members));
    if (member_field(r, "byteorder", 1) == 3)
        YK_TRY(yk_weight_file_bytes(r->file, member_field(r, "byteorder", 0), 3, order));
    if (!strcmp(order, "big"))
        return yk_fail(YOKE_EUNSUPPORTED, "%s is big-endian; save it as safetensors",
                       r->file->path);
    int64_t size = YK_MIN(member_field(r, "data.pkl", 1), LARGEST_PICKLE);
    YK_TRY(read_pickles(r, member_field(r, "data.pkl", 0), size));
    return unpickle(r, size, &(size_t){0}, dict);
}

/* Each storage is its number of elements, then those. Only its persistent id tells their size. */
static int place_storages(yk_torch_reader *r, const yk_pickled *keys, int64_t at)
{
    json_auto_t *element_sizes = json_object();
    for (size_t i = 0; i < r->objects.count; i++) {
        const yk_pickled *id = r->objects.items[i]->arguments;
        if (r->objects.items[i]->kind == YK_PICKLED_REFERENCE && type_of(id))
            YK_TRY(yk_json_put_bytes(element_sizes, item(id, 2)->text,
                                     json_integer(type_of(id)->element_size)));
    }
    for (size_t i = 0; i < keys->items.count; i++) {
        const char *key = item(keys, i)->text ? item(keys, i)->text : "";
        int64_t count, element_size = json_integer_value(json_object_get(element_sizes, key));
        YK_TRY(yk_weight_file_bytes(r->file, at, sizeof count, &count));
        at += sizeof count;
        if (!element_size)
            return yk_weight_file_bad_tensor(r->file, key, "has no valid dtype");
        if (count < 0 || count > (r->file->size - at) / element_size)
            return yk_weight_file_truncated(r->file, at + (uint64_t)count * element_size);
        YK_TRY(
            yk_json_put_bytes(r->members, member_for(key).text,
                              json_pack("[II]", (json_int_t)at, (json_int_t)count * element_size)));
        at += count * element_size;
    }
    return YOKE_OK;
}

/* Five pickles: a magic number, a version, the machine's types, the dict, the storages' keys. */
static int read_legacy(yk_torch_reader *r, const yk_pickled **dict)
{
    const yk_pickled *parts[5];
    int64_t size = YK_MIN(r->file->size, LARGEST_PICKLE);
    size_t at = 0;
    YK_TRY(read_pickles(r, 0, size));
    for (size_t i = 0; i < YK_COUNT(parts); i++)
        YK_TRY(unpickle(r, size, &at, &parts[i]));
    *dict = parts[3];
    return place_storages(r, parts[4], (int64_t)at);
}

/* Returns how many elements it ranges over, or -1. */
static int64_t read_layout(const yk_pickled *arguments, yk_stored_tensor *tensor)
{
    const yk_pickled *shape = item(arguments, 2), *strides = item(arguments, 3);
    if (shape->items.count > YK_MAX_RANK)
        return -1;
    tensor->info.rank = (int)shape->items.count;
    for (int i = 0; i < tensor->info.rank; i++)
        tensor->info.shape[i] = count_in(item(shape, i));
    if (!yk_shape_is_sane(&tensor->info))
        return -1;
    int64_t span = 1, usual = 1, reach;
    bool in_order = true;
    for (int i = tensor->info.rank - 1; i >= 0 && usual; usual *= tensor->info.shape[i--]) {
        int64_t stride = tensor->strides[i] = count_in(item(strides, i));
        if (stride < 0 || __builtin_mul_overflow(stride, tensor->info.shape[i] - 1, &reach) ||
            __builtin_add_overflow(span, reach, &span))
            return -1;
        in_order &= stride == usual || tensor->info.shape[i] == 1;
    }
    tensor->span = in_order || !usual ? 0 : span;
    return usual ? span : 0;
}

static const yk_pickled *without_parameter(const yk_pickled *value)
{
    return is_global(value->callee, "torch._utils\n_rebuild_parameter") ? item(value->arguments, 0)
                                                                        : value;
}

bool yk_is_plain_tensor(const yk_pickled *value)
{
    value = without_parameter(value);
    return (is_global(value->callee, "torch._utils\n_rebuild_tensor_v2") ||
            is_global(value->callee, "torch._utils\n_rebuild_tensor")) &&
           type_of(item(value->arguments, 0)->arguments);
}

int yk_torch_add_tensor(yk_torch_reader *r, const char *name, const yk_pickled *value)
{
    yk_weight_file *file = r->file;
    const bool is_plain = yk_is_plain_tensor(value);
    value = without_parameter(value);
    const yk_pickled *id = item(value->arguments, 0)->arguments;
    if (!is_plain)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s: \"%s\" is not a plain tensor; use a model that save_pretrained() wrote",
                       file->path, yk_printable(name).text);
    json_t *owned_name = json_string_nocheck(name);
    YK_TRY(yk_json_push(file->header, owned_name));
    yk_stored_tensor *tensor = &file->tensors[file->count++];
    *tensor =
        (yk_stored_tensor){.info.name = json_string_value(owned_name), .type = type_of(id)->type};

    member_name storage = member_for(item(id, 2)->text);
    int64_t element_size = type_of(id)->element_size, first = count_in(item(value->arguments, 1));
    int64_t room = member_field(r, storage.text, 1) / element_size;
    int64_t span = read_layout(value->arguments, tensor);
    if (span < 0 || first < 0 || first > room || span > room - first)
        return yk_weight_file_bad_tensor(file, name, "does not lie within its storage");
    tensor->begin = member_field(r, storage.text, 0) + first * element_size;
    tensor->end = tensor->begin + span * element_size;
    return YOKE_OK;
}

int yk_torch_unpickle(yk_torch_reader *r, const yk_pickled **saved)
{
    char start[2];
    *saved = &nothing;
    r->members = json_object();
    r->file->header = json_array();
    YK_TRY(yk_weight_file_bytes(r->file, 0, sizeof start, start));
    return start[0] == 'P' && start[1] == 'K' ? read_archive(r, saved) : read_legacy(r, saved);
}

void yk_torch_reader_release(yk_torch_reader *r)
{
    json_decref(r->members);
    free(r->pickles);
    yk_pickled_free(&r->objects);
}

static int read_all(yk_torch_reader *r)
{
    const yk_pickled *dict;
    YK_TRY(yk_torch_unpickle(r, &dict));

    /* Python 2 gives an OrderedDict its items as a list of pairs. */
    const yk_pickled *pairs = item(dict->arguments, 0);
    size_t count = pairs->items.count ? pairs->items.count : dict->items.count / 2;
    if (!(r->file->tensors = yk_alloc(count, sizeof *r->file->tensors)))
        return YOKE_ENOMEM;
    for (size_t i = 0; i < count; i++) {
        const yk_pickled *home = pairs->items.count ? item(pairs, i) : dict;
        size_t at = pairs->items.count ? 0 : 2 * i;
        YK_TRY(yk_torch_add_tensor(r, item(home, at)->text ? item(home, at)->text : "",
                                   item(home, at + 1)));
    }
    return YOKE_OK;
}

int yk_torch_list(yk_weight_file *file)
{
    yk_torch_reader r = {.file = file};
    int status = read_all(&r);
    yk_torch_reader_release(&r);
    return status;
}
