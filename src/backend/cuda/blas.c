#include "backend/cuda/blas.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* The emulated GPU has another name, so that it cannot load a real library by mistake. */
#ifndef YK_CUDA_BLAS_LIBRARY
#define YK_CUDA_BLAS_LIBRARY "libcublasLt.so"
#endif

/* All that yoke uses has the same binary interface in these releases. */
enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

enum { FILE_NAME_SIZE = 32 };

static bool find_functions(yk_device *device, void *library, const char *file)
{
    yk_cuda_blas *blas = yk_cuda(device)->blas;
#define FIND(name)                                                         \
    blas->name = (__typeof__(blas->name))dlsym(library, "cublasLt" #name); \
    if (!blas->name)                                                       \
        return yk_cuda_fail(device, "%s lacks cublasLt" #name "; install cuBLAS again", file);
    YK_CUDA_BLAS_FUNCTIONS(FIND)
#undef FIND
    return true;
}

/* Takes the newest release that the driver can run, whichever CUDA this was built with. A release
 * of a later major version than the driver's would load, and then fail to start. */
static void *open_newest(yk_device *device, char file[FILE_NAME_SIZE])
{
    int driver = 0;
    if (!yk_cuda_check(device, cudaDriverGetVersion(&driver), "reading the driver's version"))
        return NULL;
    int newest = driver / 1000 < NEWEST_MAJOR ? driver / 1000 : NEWEST_MAJOR;
    for (int major = newest; major >= OLDEST_MAJOR; major--) {
        snprintf(file, FILE_NAME_SIZE, "%s.%d", YK_CUDA_BLAS_LIBRARY, major);
        void *library = yk_cuda_open_library(file);
        if (library)
            return library;
    }
    yk_cuda_fail(device,
                 "%s.12%s could not be loaded from $YOKE_NVIDIA_PATH, the loader's path, "
                 "$CUDA_HOME, /usr/local/cuda or the toolkit of this build; install cuBLAS for "
                 "CUDA 12 (for the Python package: pip install nvidia-cublas-cu12), and set "
                 "CUDA_HOME or LD_LIBRARY_PATH if it lies elsewhere",
                 YK_CUDA_BLAS_LIBRARY,
                 newest > OLDEST_MAJOR ? " or .13" : " (the driver is too old for .13)");
    return NULL;
}

bool yk_cuda_open_blas(yk_device *device)
{
    char file[FILE_NAME_SIZE];
    void *library = open_newest(device, file);
    if (!library)
        return false;

    yk_cuda_blas *blas = yk_cuda(device)->blas = calloc(1, sizeof *blas);
    if (!blas)
        return yk_cuda_fail(device, "out of host memory");
    if (!find_functions(device, library, file))
        return false;
    cublasLtHandle_t handle = NULL;
    cublasStatus_t status = blas->Create(&handle);
    if (status != CUBLAS_STATUS_SUCCESS)
        return yk_cuda_fail(device,
                            "cuBLASLt did not start on GPU %d: %s; check with nvidia-smi that the "
                            "GPU has free memory",
                            device->index, blas->GetStatusString(status));
    blas->handle = handle;
    return true;
}

void yk_cuda_close_blas(yk_device *device)
{
    yk_cuda_blas *blas = yk_cuda(device)->blas;
    if (blas && blas->handle)
        blas->Destroy(blas->handle);
    free(blas);
}
