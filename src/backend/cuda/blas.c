#include "backend/cuda/blas.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static bool find_functions(yk_device *device, void *library, const char *file)
{
    yk_cuda_blas *blas = yk_cuda(device)->blas;
#define FIND(name)                                                                \
    if (!(blas->name = (__typeof__(blas->name))dlsym(library, "cublasLt" #name))) \
        return yk_cuda_fail(device, "%s lacks cublasLt" #name "; install cuBLAS again", file);
    YK_CUDA_BLAS_FUNCTIONS(FIND)
#undef FIND
    return true;
}

bool yk_cuda_open_blas(yk_device *device)
{
    char file[32];
    snprintf(file, sizeof file, "libcublasLt.so.%d", CUBLAS_VER_MAJOR);
    void *library = yk_cuda_open_library(file);
    if (!library)
        return yk_cuda_fail(device,
                            "%s could not be loaded from the loader's path, $CUDA_HOME, "
                            "/usr/local/cuda or the toolkit of this build; install cuBLAS for CUDA "
                            "%d, and set CUDA_HOME or LD_LIBRARY_PATH if it lies elsewhere",
                            file, CUBLAS_VER_MAJOR);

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
