/* Writes tensors as torch.save() does, for torch.load() with weights_only. */
#include <string.h>
#include <zlib.h>

#include "hub/zip.h"

/* The opcodes are those of pickle.c. */
#define OPCODES(out, text) yk_list_append(out, text, sizeof(text) - 1)

static int put_text(yk_bytes *out, const char *text)
{
    uint32_t size = (uint32_t)strlen(text);
    YK_TRY(OPCODES(out, "X"));
    YK_TRY(yk_list_append(out, (const char *)&size, sizeof size));
    return yk_list_append(out, text, size);
}

static int put_integer(yk_bytes *out, int64_t value)
{
    YK_TRY(OPCODES(out, "\x8A\x08"));
    return yk_list_append(out, (const char *)&value, sizeof value);
}

static int put_tensor(yk_bytes *out, const yk_tensor_info *tensor, const char *type,
                      const char *key)
{
    const char *storage = yk_torch_storage_class(type);
    if (!storage)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "a tensor of type %s can be saved only as safetensors; remove "
                       "--save_safetensors false",
                       type);
    int64_t stride = yk_tensor_info_count(tensor);
    YK_TRY(put_text(out, tensor->name));
    YK_TRY(OPCODES(out, "ctorch._utils\n_rebuild_tensor_v2\n(("));
    YK_TRY(put_text(out, "storage"));
    YK_TRY(OPCODES(out, "c"));
    YK_TRY(yk_list_append(out, storage, strlen(storage)));
    YK_TRY(OPCODES(out, "\n"));
    YK_TRY(put_text(out, key));
    YK_TRY(put_text(out, "cpu"));
    YK_TRY(put_integer(out, stride));
    YK_TRY(OPCODES(out, "tQK\0("));
    for (int i = 0; i < tensor->rank; i++)
        YK_TRY(put_integer(out, tensor->shape[i]));
    YK_TRY(OPCODES(out, "t("));
    for (int i = 0; i < tensor->rank; i++)
        YK_TRY(put_integer(out, stride /= YK_MAX(tensor->shape[i], 1)));
    return OPCODES(out, "t\x89"
                        "ccollections\nOrderedDict\n)RtRs");
}

static int add_bytes(yk_zip_writer *zip, const char *name, const char *bytes, size_t size)
{
    YK_TRY(yk_zip_begin(zip, name, size));
    YK_TRY(yk_atomic_write(zip->file, bytes, size));
    return yk_zip_end(zip, (uint32_t)crc32_z(0, (const Bytef *)bytes, size));
}

static int write_all(yk_zip_writer *zip, yk_bytes *pickle, const yk_save *save, size_t first,
                     size_t end)
{
    char name[48];
    YK_TRY(OPCODES(pickle, "\x80\x02}"));
    for (size_t i = first; i < end; i++) {
        snprintf(name, sizeof name, "%zu", i - first);
        YK_TRY(put_tensor(pickle, &save->tensors[i], yk_saved_type(save, i), name));
    }
    YK_TRY(OPCODES(pickle, "."));
    YK_TRY(add_bytes(zip, "archive/data.pkl", pickle->items, pickle->count));
    YK_TRY(add_bytes(zip, "archive/byteorder", "little", strlen("little")));
    for (size_t i = first; i < end; i++) {
        uint32_t crc = 0;
        snprintf(name, sizeof name, "archive/data/%zu", i - first);
        YK_TRY(yk_zip_begin(zip, name, (uint64_t)yk_saved_size(save, i)));
        YK_TRY(yk_write_elements(zip->file, save, i, &crc));
        YK_TRY(yk_zip_end(zip, crc));
    }
    YK_TRY(add_bytes(zip, "archive/version", "3\n", 2));
    return yk_zip_finish(zip);
}

int yk_torch_write(yk_atomic_file *file, const yk_save *save, size_t first, size_t end)
{
    yk_zip_writer zip = {.file = file};
    yk_bytes pickle = {0};
    int status = write_all(&zip, &pickle, save, first, end);
    free(zip.directory.items);
    free(pickle.items);
    return status;
}
