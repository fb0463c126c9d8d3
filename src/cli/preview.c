/* yoke preview. */
#include "cli.h"

int run_preview(job *j)
{
    TRY(load_to_train(j));
    for (size_t row = 0; row < yoke_dataset_size(j->train); row++) {
        char *json;
        TRY(yoke_dataset_describe_row(j->train, row, j->tokenizer, &json));
        puts(json);
        yoke_free(json);
    }
    return YOKE_OK;
}
