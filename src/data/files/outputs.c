#include "data/files/outputs.h"

#include <string.h>

#include "base/file.h"
#include "hub/checkpoints.h"
#include "hub/layout.h"
#include "hub/written.h"

/* Checkpoints, the Hub's cache, the token cache and TensorBoard's logs. */
#define ANYWHERE "@(checkpoint-+([0-9])|models--*|+([0-9a-f]).@(rows|seen)|events.out.tfevents.*)"

/* A checkpoint has no list of yoke's files, nor has a folder from before such lists. */
#define BESIDE_A_RUN                                                                          \
    "@(" YK_MODEL_FILES "|" YK_RESULT_FILES "|yoke_*.json|optimizer.safetensors|predictions." \
    "jsonl)"

static int enter(yk_outputs *outputs, const char *path, size_t length)
{
    if (outputs->folder && strlen(outputs->folder) == length &&
        !strncmp(outputs->folder, path, length))
        return YOKE_OK;
    yk_outputs_release(outputs);
    outputs->folder = yk_format("%.*s", (int)length, path);
    if (!outputs->folder)
        return YOKE_ENOMEM;
    const char *folder = length ? outputs->folder : ".";
    outputs->has_run = yk_folder_has(folder, YK_RUN_RECORD);
    return yk_written_read(folder, &outputs->listed);
}

int yk_is_output(yk_outputs *outputs, const char *path, bool *is_output)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    YK_TRY(enter(outputs, path, (size_t)(name - path)));
    *is_output = json_object_get(outputs->listed, name) || yk_matches(ANYWHERE, name) ||
                 (outputs->has_run && yk_matches(BESIDE_A_RUN, name));
    return YOKE_OK;
}

void yk_outputs_release(yk_outputs *outputs)
{
    free(outputs->folder);
    json_decref(outputs->listed);
    *outputs = (yk_outputs){0};
}
