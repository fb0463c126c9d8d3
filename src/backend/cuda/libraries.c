/* Finds NVIDIA's libraries, which are loaded only when they are needed. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/state.h"

static void *open_in_toolkit(const char *toolkit, const char *file)
{
    static const char *const folders[] = {"lib64", "lib"};
    void *library = NULL;
    for (size_t i = 0; toolkit && toolkit[0] && !library && i < 2; i++) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s/%s", toolkit, folders[i], file) < PATH_MAX)
            library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    return library;
}

void *yk_cuda_open_library(const char *file)
{
    const char *toolkits[] = {getenv("CUDA_HOME"), "/usr/local/cuda", YK_CUDA_BUILD_TOOLKIT};
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; !library && i < sizeof toolkits / sizeof *toolkits; i++)
        library = open_in_toolkit(toolkits[i], file);
    return library;
}
