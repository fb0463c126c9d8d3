/* Loads the CUDA module, so that one build runs on machines with and without CUDA. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "backend/device.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/system.h"

static const yk_backend *cuda;
static char cuda_absence[YK_REASON_SIZE];

void yk_module_path(char *path, size_t size, const char *file, const char *variable)
{
    Dl_info self;
    const char *named = yk_getenv(variable);
    const char *library = dladdr(cuda_absence, &self) ? self.dli_fname : "";
    const char *slash = strrchr(library, '/');
    if (named)
        snprintf(path, size, "%s", named);
    else
        snprintf(path, size, "%.*s%s", slash ? (int)(slash - library + 1) : 0, library, file);
}

static void load_cuda(void)
{
    char path[PATH_MAX];
    yk_module_path(path, sizeof path, "libyoke_cuda.so", "YOKE_CUDA_MODULE");
    if (!yk_is_file(path)) {
        snprintf(cuda_absence, sizeof cuda_absence,
                 "there is no CUDA module at %.300s; put the CUDA toolkit's nvcc on PATH, then run "
                 "make clean and make",
                 path);
        return;
    }
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    yk_module_entry entry = module ? (yk_module_entry)dlsym(module, YK_MODULE_ENTRY) : NULL;
    if (!entry)
        snprintf(cuda_absence, sizeof cuda_absence, "the CUDA module does not load: %s", dlerror());
    else if (entry()->abi != YK_BACKEND_ABI)
        snprintf(cuda_absence, sizeof cuda_absence,
                 "%.300s belongs to another version of yoke; build it again", path);
    else
        cuda = entry();
}

const yk_backend *yk_cuda_backend(char why[YK_REASON_SIZE])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_cuda);
    memcpy(why, cuda_absence, YK_REASON_SIZE);
    return cuda;
}

static bool file_starts_with(const char *folder, const char *name, const char *prefix)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    YK_AUTO_FREE char *text = NULL;
    return path && !yk_read_file(path, &text, NULL) && !strncmp(text, prefix, strlen(prefix));
}

bool yk_nvidia_gpu_present(void)
{
    /* Sandboxes and WSL hide the PCI bus, but show the driver's files. */
    if (yk_is_folder("/proc/driver/nvidia") || yk_is_file("/usr/lib/wsl/lib/libcuda.so.1"))
        return true;
    glob_t found;
    bool present = glob("/dev/nvidia[0-9]*", 0, NULL, &found) == 0;
    globfree(&found);
    if (glob("/sys/bus/pci/devices/*", 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && !present; i++)
            present = file_starts_with(found.gl_pathv[i], "vendor", "0x10de") &&
                      file_starts_with(found.gl_pathv[i], "class", "0x03");
    globfree(&found);
    return present;
}
