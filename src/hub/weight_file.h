/* One file of tensors, in either format, for reading and for writing. */
#ifndef YK_HUB_WEIGHT_FILE_H
#define YK_HUB_WEIGHT_FILE_H

#include "base/file.h"
#include "base/json.h"
#include "hub/weights.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "weights are read and written as little-endian memory"
#endif

#define YK_SAFETENSORS_METADATA "__metadata__"
#define YK_GET_IT_AGAIN "delete it and download or copy it again"

typedef struct {
    yk_tensor_info info;
    const char *type;   /* as safetensors spells it */
    int64_t begin, end; /* bytes from the start of the data */
    int64_t span;       /* the elements that `strides` range over; 0 if it is stored in order */
    int64_t strides[YK_MAX_RANK];
} yk_stored_tensor;

typedef struct {
    char *path;
    int descriptor;
    json_t *header; /* owns the tensors' strings */
    int64_t size, data_start;
    yk_stored_tensor *tensors; /* in the file's order */
    size_t count;
} yk_weight_file;

/* Lists the tensors, and checks that they lie in the file. Close it even after a failure. */
int yk_weight_file_open(yk_weight_file *file, const char *path, yk_weight_format format);
void yk_weight_file_close(yk_weight_file *file);

/* As yk_weights_dtype(). */
bool yk_stored_dtype(const yk_stored_tensor *tensor, yk_dtype *dtype);

/* The range must lie within the tensor. */
int yk_weight_file_read(const yk_weight_file *file, const yk_stored_tensor *tensor, int64_t first,
                        int64_t count, int threads, float *out);

/* The same for a tensor of type U8. */
int yk_weight_file_read_u8(const yk_weight_file *file, const yk_stored_tensor *tensor,
                           int64_t first, int64_t count, uint8_t *out);

/* The rest is for the formats. */

/* Opens it, and lists nothing. */
int yk_weight_file_start(yk_weight_file *file, const char *path);

int yk_safetensors_list(yk_weight_file *file);
int yk_torch_list(yk_weight_file *file);

int yk_weight_file_bytes(const yk_weight_file *file, int64_t offset, int64_t size, void *to);
int yk_weight_file_truncated(const yk_weight_file *file, uint64_t needed);
int yk_weight_file_bad_tensor(const yk_weight_file *file, const char *name, const char *problem);

/* "F32", "BF16" or "F16". */
const char *yk_safetensors_type(yk_dtype dtype);

/* False if a size is negative, or the tensor too large to count its bits. */
bool yk_shape_is_sane(const yk_tensor_info *tensor);

/* Writes tensors `first` to `end` of a save as one file. */
int yk_safetensors_write(yk_atomic_file *file, const yk_save *save, size_t first, size_t end);
int yk_torch_write(yk_atomic_file *file, const yk_save *save, size_t first, size_t end);

/* Writes one tensor's elements. Updates `*crc` with them, unless it is NULL. */
int yk_write_elements(yk_atomic_file *file, const yk_save *save, size_t index, uint32_t *crc);

/* The class that torch.save() names for a type of safetensors', as "MODULE\nNAME"; or NULL. */
const char *yk_torch_storage_class(const char *type);

static inline const char *yk_saved_type(const yk_save *save, size_t index)
{
    const yk_verbatim *verbatim = save->tensors[index].verbatim;
    return verbatim ? verbatim->type : yk_safetensors_type(save->dtype);
}

static inline int64_t yk_saved_size(const yk_save *save, size_t index)
{
    const yk_tensor_info *tensor = &save->tensors[index];
    return yk_tensor_info_count(tensor) * (tensor->verbatim ? tensor->verbatim->element_size
                                                            : (int64_t)yk_dtype_size(save->dtype));
}

#endif
