/* Finds NVIDIA's libraries, which are loaded only when they are needed. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* Each of NVIDIA's Python packages is laid out as a toolkit is. */
static void *open_in_packages(const char *file)
{
    const char *list = getenv("YOKE_NVIDIA_PATH");
    void *library = NULL;
    for (size_t length; list && *list && !library; list += length + (list[length] == ':')) {
        char folder[PATH_MAX];
        length = strcspn(list, ":");
        snprintf(folder, sizeof folder, "%.*s", (int)length, list);
        library = open_in_toolkit(folder, file);
    }
    return library;
}

void *yk_cuda_open_library(const char *file)
{
    const char *toolkits[] = {getenv("CUDA_HOME"), "/usr/local/cuda", YK_CUDA_BUILD_TOOLKIT};
    /* These come first, since PyTorch needs its own and is handed whichever copy is loaded. */
    void *library = open_in_packages(file);
    library = library ? library : dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; !library && i < sizeof toolkits / sizeof *toolkits; i++)
        library = open_in_toolkit(toolkits[i], file);
    return library;
}
