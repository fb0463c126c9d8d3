/* A safetensors file: 8 bytes of header length, a JSON header, then the tensors end to end. */
#include <string.h>

#include "base/memory.h"
#include "base/printable.h"
#include "hub/weight_file.h"

enum { LARGEST_HEADER = 100000000 }; /* the format's own limit */
enum { HEADER_ALIGNMENT = 8 };

/* Every type's name holds its width, as in I64 and F8_E4M3. */
int64_t yk_type_bits(const char *type)
{
    long bits = strcmp(type, "BOOL") ? strtol(type + strcspn(type, "123456789"), NULL, 10) : 8;
    return bits <= 64 ? bits : 0;
}

static int read_header(yk_weight_file *file)
{
    uint64_t length;
    YK_TRY(yk_weight_file_bytes(file, 0, sizeof length, &length));
    if (length < 2 || length > LARGEST_HEADER)
        return yk_fail(YOKE_EINVALID,
                       "%s is not a safetensors file: it claims a header of %llu bytes; %s",
                       file->path, (unsigned long long)length, YK_GET_IT_AGAIN);
    file->data_start = (int64_t)(sizeof length + length);
    if (file->data_start > file->size)
        return yk_weight_file_truncated(file, (uint64_t)file->data_start);

    YK_AUTO_FREE char *text = yk_alloc(length, 1);
    if (!text)
        return YOKE_ENOMEM;
    YK_TRY(yk_weight_file_bytes(file, sizeof length, (int64_t)length, text));
    json_error_t error;
    YK_TRY(yk_json_try(text, length, JSON_REJECT_DUPLICATES, &file->header, &error));
    if (!json_is_object(file->header))
        return yk_fail(YOKE_EINVALID, "%s is damaged: its header is not a JSON object (%s); %s",
                       file->path, file->header ? "an array" : yk_printable(error.text).text,
                       YK_GET_IT_AGAIN);
    return YOKE_OK;
}

static int64_t count_at(const json_t *array, size_t index)
{
    const json_t *value = json_array_get(array, index);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static int parse_tensor(const yk_weight_file *file, const char *name, const json_t *entry,
                        yk_stored_tensor *tensor)
{
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    *tensor = (yk_stored_tensor){.info.name = name,
                                 .type = json_string_value(json_object_get(entry, "dtype")),
                                 .begin = count_at(offsets, 0),
                                 .end = count_at(offsets, 1)};
    if (!tensor->type || !yk_type_bits(tensor->type))
        return yk_weight_file_bad_tensor(file, name, "has no valid dtype");
    if (json_array_size(offsets) != 2 || tensor->begin < 0 || tensor->end < tensor->begin)
        return yk_weight_file_bad_tensor(file, name, "has no valid data_offsets");
    if (json_array_size(shape) > YK_MAX_RANK)
        return yk_fail(YOKE_EUNSUPPORTED, "%s: tensor \"%s\" has more than %d dimensions",
                       file->path, yk_printable(name).text, YK_MAX_RANK);
    tensor->info.rank = (int)json_array_size(shape);
    for (int i = 0; i < tensor->info.rank; i++)
        tensor->info.shape[i] = count_at(shape, (size_t)i);
    if (!json_is_array(shape) || !yk_shape_is_sane(&tensor->info))
        return yk_weight_file_bad_tensor(file, name, "has no valid shape");
    int64_t bits = yk_tensor_info_count(&tensor->info) * yk_type_bits(tensor->type);
    if (bits % 8 || bits / 8 != tensor->end - tensor->begin)
        return yk_weight_file_bad_tensor(file, name,
                                         "has a size that disagrees with its shape and dtype");
    return YOKE_OK;
}

static int by_place(const void *first, const void *second)
{
    const yk_stored_tensor *a = first, *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return strcmp(a->info.name, b->info.name);
}

static int check_layout(const yk_weight_file *file)
{
    int64_t end = 0;
    for (size_t i = 0; i < file->count; i++) {
        const yk_stored_tensor *tensor = &file->tensors[i];
        if (tensor->begin != end)
            return yk_weight_file_bad_tensor(file, tensor->info.name,
                                             tensor->begin < end ? "overlaps another"
                                                                 : "comes after a gap");
        end = tensor->end;
    }
    if (end > file->size - file->data_start)
        return yk_weight_file_truncated(file, (uint64_t)end + (uint64_t)file->data_start);
    if (end < file->size - file->data_start)
        return yk_fail(YOKE_EINVALID, "%s is damaged: %lld bytes follow its last tensor; %s",
                       file->path, (long long)(file->size - file->data_start - end),
                       YK_GET_IT_AGAIN);
    return YOKE_OK;
}

int yk_safetensors_list(yk_weight_file *file)
{
    YK_TRY(read_header(file));
    if (!(file->tensors = yk_alloc(json_object_size(file->header), sizeof *file->tensors)))
        return YOKE_ENOMEM;
    const char *name;
    const json_t *entry;
    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, YK_SAFETENSORS_METADATA) != 0)
            YK_TRY(parse_tensor(file, name, entry, &file->tensors[file->count++]));
    }
    qsort(file->tensors, file->count, sizeof *file->tensors, by_place);
    return check_layout(file);
}

static json_t *describe_tensor(const yk_save *save, size_t index, int64_t begin)
{
    yk_tensor_info tensor = save->tensors[index];
    const char *type = yk_saved_type(save, index);
    if (save->holds_bytes && save->holds_bytes(save->user, index)) {
        type = "U8";
        tensor.shape[tensor.rank - 1] *= sizeof(float);
    }
    json_auto_t *shape = json_array();
    for (int i = 0; i < tensor.rank; i++)
        if (json_array_append_new(shape, json_integer(tensor.shape[i])) != 0)
            return NULL;
    return json_pack("{ss sO s[II]}", "dtype", type, "shape", shape, "data_offsets",
                     (json_int_t)begin, (json_int_t)begin + yk_saved_size(save, index));
}

static int write_header(yk_atomic_file *file, const yk_save *save, size_t first, size_t end)
{
    json_auto_t *header = json_pack("{s{ss}}", YK_SAFETENSORS_METADATA, "format", "pt");
    int64_t begin = 0;
    for (size_t i = first; i < end; i++) {
        if (json_object_set_new(header, save->tensors[i].name, describe_tensor(save, i, begin)))
            return yk_fail(YOKE_ENOMEM, "out of memory while saving weights");
        begin += yk_saved_size(save, i);
    }
    YK_AUTO_FREE char *text = yk_json_text(header, JSON_COMPACT);
    if (!text)
        return yk_fail(YOKE_ENOMEM, "out of memory while saving weights");
    size_t length = strlen(text);
    uint64_t padded = (uint64_t)yk_round_up((int64_t)length, HEADER_ALIGNMENT);
    YK_TRY(yk_atomic_write(file, &padded, sizeof padded));
    YK_TRY(yk_atomic_write(file, text, length));
    return yk_atomic_write(file, "        ", padded - length);
}

int yk_safetensors_write(yk_atomic_file *file, const yk_save *save, size_t first, size_t end)
{
    YK_TRY(write_header(file, save, first, end));
    for (size_t i = first; i < end; i++)
        YK_TRY(yk_write_elements(file, save, i, NULL));
    return YOKE_OK;
}
