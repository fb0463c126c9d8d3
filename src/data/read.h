/* Files into rows. */
#ifndef YK_DATA_READ_H
#define YK_DATA_READ_H

#include "data/labels.h"
#include "data/source.h"

/* `like`, if it is not NULL, is the training data, whose task, columns and labels then hold. */
int yk_dataset_read(yoke_dataset **out, const char *path, const yoke_tokenizer *tokenizer,
                    const yoke_config *config, const yoke_options *options, yk_use use,
                    const yoke_dataset *like);

/* Text in blocks, for clm and mlm. */
int yk_read_blocks(const yk_reading *reading, yk_source *source, yoke_dataset *rows);

/* A row for each record, or for each line of plain text that is not blank. */
int yk_read_examples(const yk_reading *reading, yk_source *source, yk_known_labels known,
                     yoke_dataset *rows);

#endif
