/* Writes weights as `save_pretrained` lays them out. */
#include "hub/weights.h"

#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/printable.h"
#include "hub/expert_tensors.h"
#include "hub/weight_file.h"

enum { ELEMENTS_PER_WRITE = 1 << 20 };

/* A shard, or the index, which has no tensors. */
typedef struct {
    char name[80];
    size_t first, end;
    yk_atomic_file file;
} output;

typedef struct {
    const char *folder;
    const yk_save *what;
    YK_LIST(output) outputs;
} saver;

static int fail_out_of_memory(void)
{
    return yk_fail(YOKE_ENOMEM, "out of memory while saving weights");
}

static int check_tensors(const saver *save)
{
    json_auto_t *seen = json_pack("{sn}", YK_SAFETENSORS_METADATA);
    if (!seen)
        return fail_out_of_memory();
    for (size_t i = 0; i < save->what->count; i++) {
        const char *name = save->what->tensors[i].name, *problem = NULL;
        if (!yk_shape_is_sane(&save->what->tensors[i]))
            problem = "its shape is not valid";
        else if (json_object_get(seen, name))
            problem = "its name is taken";
        else if (json_object_set_new(seen, name, json_null()) != 0)
            problem = "its name is not UTF-8";
        if (problem)
            return yk_fail(YOKE_EINVALID, "cannot save tensor \"%s\": %s", yk_printable(name).text,
                           problem);
    }
    return YOKE_OK;
}

/* Tensors keep their order and are never split, so one that is too large gets a shard to itself. */
static int plan_shards(saver *save, int64_t max_shard_size)
{
    const char *name = yk_weights_file_name(save->what->role, save->what->format);
    const char *extension = strchr(name, '.');
    size_t next = 0;
    do {
        output shard = {.first = next};
        snprintf(shard.name, sizeof shard.name, "%s", name);
        for (int64_t room = max_shard_size;
             next < save->what->count &&
             (next == shard.first || yk_saved_size(save->what, next) <= room);
             next++)
            room -= yk_saved_size(save->what, next);
        shard.end = next;
        YK_TRY(yk_list_push(&save->outputs, shard));
    } while (next < save->what->count);

    size_t shards = save->outputs.count;
    for (size_t i = 0; shards > 1 && i < shards; i++)
        snprintf(save->outputs.items[i].name, sizeof save->outputs.items[i].name,
                 "%.*s-%05zu-of-%05zu%s", (int)(extension - name), name, i + 1, shards, extension);
    return YOKE_OK;
}

static int write_verbatim(yk_atomic_file *file, const yk_verbatim *verbatim, int64_t size,
                          uint32_t *crc)
{
    const int64_t piece = YK_MIN(size, ELEMENTS_PER_WRITE * verbatim->element_size);
    YK_AUTO_FREE Bytef *bytes = yk_alloc((size_t)piece, 1);
    if (!bytes)
        return YOKE_ENOMEM;
    for (int64_t offset = 0; offset < size; offset += piece) {
        const int64_t length = YK_MIN(size - offset, piece);
        YK_TRY(verbatim->read(verbatim, offset, length, bytes));
        if (crc)
            *crc = (uint32_t)crc32_z(*crc, bytes, (size_t)length);
        YK_TRY(yk_atomic_write(file, bytes, (size_t)length));
    }
    return YOKE_OK;
}

int yk_write_elements(yk_atomic_file *file, const yk_save *save, size_t index, uint32_t *crc)
{
    if (save->tensors[index].verbatim)
        return write_verbatim(file, save->tensors[index].verbatim, yk_saved_size(save, index), crc);
    int64_t total = yk_tensor_info_count(&save->tensors[index]);
    int64_t piece = YK_MIN(total, ELEMENTS_PER_WRITE);
    YK_AUTO_FREE float *values = yk_alloc(2 * piece, sizeof *values);
    if (!values)
        return YOKE_ENOMEM;
    float *converted = save->dtype == YK_F32 ? values : values + piece;
    for (int64_t first = 0; first < total; first += piece) {
        size_t count = (size_t)YK_MIN(total - first, piece),
               size = count * yk_dtype_size(save->dtype);
        YK_TRY(save->source(save->user, index, first, (int64_t)count, values));
        if (converted != values)
            yk_convert(converted, save->dtype, values, YK_F32, count);
        if (crc)
            *crc = (uint32_t)crc32_z(*crc, (const Bytef *)converted, size);
        YK_TRY(yk_atomic_write(file, converted, size));
    }
    return YOKE_OK;
}

static int begin_output(const saver *save, output *out)
{
    YK_AUTO_FREE char *path = yk_path_join(save->folder, out->name);
    return path ? yk_atomic_open(&out->file, path) : YOKE_ENOMEM;
}

static int stage_shard(const saver *save, output *shard)
{
    YK_TRY(begin_output(save, shard));
    return (save->what->format == YK_TORCH ? yk_torch_write : yk_safetensors_write)(
        &shard->file, save->what, shard->first, shard->end);
}

static int stage_index(saver *save)
{
    json_auto_t *weight_map = json_object();
    json_int_t parameters = 0, size = 0;
    for (size_t s = 0; s < save->outputs.count; s++) {
        const output *shard = &save->outputs.items[s];
        for (size_t i = shard->first; i < shard->end; i++) {
            if (json_object_set_new(weight_map, save->what->tensors[i].name,
                                    json_string(shard->name)))
                return fail_out_of_memory();
            parameters += yk_tensor_info_count(&save->what->tensors[i]);
            size += yk_saved_size(save->what, i);
        }
    }
    json_auto_t *index = json_pack("{s{sIsI} sO}", "metadata", "total_parameters", parameters,
                                   "total_size", size, "weight_map", weight_map);
    YK_AUTO_FREE char *text = yk_json_text(index, JSON_INDENT(2) | JSON_SORT_KEYS);
    if (!text)
        return fail_out_of_memory();
    YK_TRY(yk_list_push(&save->outputs, (output){0}));
    output *out = &save->outputs.items[save->outputs.count - 1];
    snprintf(out->name, sizeof out->name, "%s.index.json",
             yk_weights_file_name(save->what->role, save->what->format));
    YK_TRY(begin_output(save, out));
    YK_TRY(yk_atomic_write(&out->file, text, strlen(text)));
    return yk_atomic_write(&out->file, "\n", 1);
}

static int stage_all(saver *save, int64_t max_shard_size)
{
    if (max_shard_size <= 0)
        return yk_fail(YOKE_EINVALID, "the shard size must be above 0");
    YK_TRY(check_tensors(save));
    YK_TRY(plan_shards(save, max_shard_size));
    YK_TRY(yk_make_folders(save->folder));
    for (size_t i = 0; i < save->outputs.count; i++)
        YK_TRY(stage_shard(save, &save->outputs.items[i]));
    return save->outputs.count > 1 ? stage_index(save) : YOKE_OK;
}

static int save_as_listed(const char *folder, const yk_save *what)
{
    saver save = {.folder = folder, .what = what};
    int status = stage_all(&save, what->role == YK_WHOLE_MODEL ? what->max_shard_size : INT64_MAX);
    for (size_t i = 0; i < save.outputs.count; i++)
        status = yk_atomic_finish(&save.outputs.items[i].file, status);
    free(save.outputs.items);
    return status;
}

int yk_weights_save(const char *folder, const yk_save *what)
{
    return yk_save_unstacked(folder, what, save_as_listed);
}
