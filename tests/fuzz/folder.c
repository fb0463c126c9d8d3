/* Saves into a folder that has the input's list of files and journal, and reads its shared log. */
#include "checkpoint/log_file.h"
#include "harness.h"
#include "hub/written.h"

#define STAGING ".yoke-staging-a"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    passes(yk_remove_tree("out"));
    passes(yk_make_folders("out/" STAGING));
    if (!write_files("out",
                     YK_WRITTEN_LIST
                     "|.yoke-journal.json|" STAGING "/" YK_WRITTEN_LIST "|" STAGING
                     "/config.json|config.json|vocab.json|yoke_run.json|" YK_LOG_FILE,
                     data, size))
        return 0;
    json_auto_t *record = json_load_file("out/yoke_run.json", 0, NULL);
    json_auto_t *state = json_pack("{s[]}", "log_history");
    passes(yk_log_file_restore("out", record, state));

    yoke_save *save;
    if (!passes(yoke_save_begin(&save, "out", YOKE_SAVE_SETS_ASIDE)))
        return 0;
    YK_AUTO_FREE char *path = yk_path_join(yoke_save_staging(save), "config.json");
    write_input(path, "{}", 2);
    passes(yoke_save_finish(save, YOKE_OK));
    return 0;
}
