#include "hub/weight_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/printable.h"

#define LFS_POINTER_START "version https://git-lfs"
#define MOST_ELEMENTS (INT64_MAX / 64)

enum {
    ELEMENTS_PER_TASK = 1 << 19,
    ELEMENTS_PER_CONVERSION = 1 << 14,
    ENDED_EARLY = -1, /* beside errno values */
};

const char *yk_safetensors_type(yk_dtype dtype)
{
    return dtype == YK_F32 ? "F32" : dtype == YK_BF16 ? "BF16" : "F16";
}

bool yk_shape_is_sane(const yk_tensor_info *tensor)
{
    int64_t product = 1;
    if (tensor->rank < 0 || tensor->rank > YK_MAX_RANK)
        return false;
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] < 0 || tensor->shape[i] > MOST_ELEMENTS / product)
            return false;
        product *= YK_MAX(tensor->shape[i], 1);
    }
    return true;
}

int64_t yk_tensor_info_count(const yk_tensor_info *tensor)
{
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

/* Returns 0, an errno value or ENDED_EARLY, since messages belong to the calling thread. */
static int read_exactly(int descriptor, void *to, int64_t size, int64_t offset)
{
    for (int64_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)to + done, (size_t)(size - done), offset + done);
        if (got == 0)
            return ENDED_EARLY;
        if (got < 0 && errno != EINTR)
            return errno;
        done += YK_MAX(got, 0);
    }
    return 0;
}

static int report_read(const yk_weight_file *file, int problem)
{
    if (problem == ENDED_EARLY)
        return yk_fail(YOKE_EIO, "%s was cut short while it was being read", file->path);
    errno = problem;
    return problem ? yk_fail_errno("cannot read %s", file->path) : YOKE_OK;
}

int yk_weight_file_bytes(const yk_weight_file *file, int64_t offset, int64_t size, void *to)
{
    if (offset < 0 || size < 0 || offset > file->size || size > file->size - offset)
        return yk_weight_file_truncated(file, (uint64_t)offset + (uint64_t)size);
    return report_read(file, read_exactly(file->descriptor, to, size, offset));
}

int yk_weight_file_truncated(const yk_weight_file *file, uint64_t needed)
{
    return yk_fail(YOKE_EINVALID, "%s is truncated: it has %lld bytes of at least %llu; %s",
                   file->path, (long long)file->size, (unsigned long long)needed, YK_GET_IT_AGAIN);
}

int yk_weight_file_bad_tensor(const yk_weight_file *file, const char *name, const char *problem)
{
    return yk_fail(YOKE_EINVALID, "%s is damaged: tensor \"%s\" %s; %s", file->path,
                   yk_printable(name).text, problem, YK_GET_IT_AGAIN);
}

int yk_weight_file_start(yk_weight_file *file, const char *path)
{
    struct stat info;
    char start[sizeof LFS_POINTER_START] = "";
    *file = (yk_weight_file){.path = yk_format("%s", path), .descriptor = -1};
    if (!file->path)
        return YOKE_ENOMEM;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (file->descriptor < 0 || fstat(file->descriptor, &info) != 0)
        return yk_fail_errno("cannot open %s", path);
    file->size = info.st_size;
    YK_TRY(yk_weight_file_bytes(file, 0, YK_MIN(file->size, (int64_t)sizeof start - 1), start));
    if (!strcmp(start, LFS_POINTER_START))
        return yk_fail(YOKE_EINVALID,
                       "%s is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
                       file->path);
    return YOKE_OK;
}

int yk_weight_file_open(yk_weight_file *file, const char *path, yk_weight_format format)
{
    YK_TRY(yk_weight_file_start(file, path));
    return format == YK_SAFETENSORS ? yk_safetensors_list(file) : yk_torch_list(file);
}

void yk_weight_file_close(yk_weight_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    json_decref(file->header);
    free(file->tensors);
    free(file->path);
    *file = (yk_weight_file){.descriptor = -1};
}

static int read_floats(int descriptor, int64_t offset, yk_dtype dtype, int64_t count, float *out)
{
    if (dtype == YK_F32)
        return read_exactly(descriptor, out, count * (int64_t)sizeof *out, offset);
    uint16_t halves[ELEMENTS_PER_CONVERSION];
    for (int64_t at = 0; at < count; at += ELEMENTS_PER_CONVERSION) {
        int64_t length = YK_MIN(count - at, ELEMENTS_PER_CONVERSION);
        YK_TRY(read_exactly(descriptor, halves, 2 * length, offset + 2 * at));
        yk_convert(out + at, YK_F32, halves, dtype, (size_t)length);
    }
    return 0;
}

bool yk_stored_dtype(const yk_stored_tensor *tensor, yk_dtype *dtype)
{
    static const yk_dtype dtypes[] = {YK_F32, YK_BF16, YK_F16};
    for (size_t i = 0; i < YK_COUNT(dtypes); i++) {
        if (!strcmp(tensor->type, yk_safetensors_type(dtypes[i]))) {
            *dtype = dtypes[i];
            return true;
        }
    }
    return false;
}

static int float_type_of(const yk_weight_file *file, const yk_stored_tensor *tensor,
                         yk_dtype *dtype)
{
    if (yk_stored_dtype(tensor, dtype))
        return YOKE_OK;
    return yk_fail(YOKE_EUNSUPPORTED,
                   "%s: tensor \"%s\" is %s; use a model saved in F32, F16 or BF16", file->path,
                   yk_printable(tensor->info.name).text, yk_printable(tensor->type).text);
}

static int read_run(const yk_weight_file *file, const yk_stored_tensor *tensor, int64_t first,
                    int64_t count, int threads, float *out)
{
    yk_dtype dtype = YK_F32;
    YK_TRY(float_type_of(file, tensor, &dtype));
    int64_t size = (int64_t)yk_dtype_size(dtype);
    int64_t offset = file->data_start + tensor->begin + first * size;

    /* Most of the time goes to faulting in `out`, which threads do side by side. */
    int problem = 0;
#pragma omp parallel for num_threads(threads) schedule(dynamic) if (count > ELEMENTS_PER_TASK)
    for (int64_t at = 0; at < count; at += ELEMENTS_PER_TASK) {
        int result = read_floats(file->descriptor, offset + at * size, dtype,
                                 YK_MIN(count - at, ELEMENTS_PER_TASK), out + at);
        if (result) {
#pragma omp atomic write
            problem = result;
        }
    }
    return report_read(file, problem);
}

/* Reads all that the tensor spans, and picks the wanted elements from that. */
static int read_strided(const yk_weight_file *file, const yk_stored_tensor *tensor, int64_t first,
                        int64_t count, int threads, float *out)
{
    YK_AUTO_FREE float *all = yk_alloc((size_t)tensor->span, sizeof *all);
    if (!all)
        return YOKE_ENOMEM;
    YK_TRY(read_run(file, tensor, 0, tensor->span, threads, all));
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < count; i++) {
        int64_t at = 0, rest = first + i;
        for (int axis = tensor->info.rank - 1; axis >= 0; rest /= tensor->info.shape[axis--])
            at += rest % tensor->info.shape[axis] * tensor->strides[axis];
        out[i] = all[at];
    }
    return YOKE_OK;
}

int yk_weight_file_read(const yk_weight_file *file, const yk_stored_tensor *tensor, int64_t first,
                        int64_t count, int threads, float *out)
{
    return (tensor->span ? read_strided : read_run)(file, tensor, first, count, threads, out);
}

int yk_weight_file_read_u8(const yk_weight_file *file, const yk_stored_tensor *tensor,
                           int64_t first, int64_t count, uint8_t *out)
{
    if (strcmp(tensor->type, "U8") != 0 || tensor->span)
        return yk_weight_file_bad_tensor(file, tensor->info.name, "is not a run of bytes");
    return yk_weight_file_bytes(file, file->data_start + tensor->begin + first, count, out);
}
