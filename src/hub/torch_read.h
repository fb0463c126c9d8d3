/* The parts of reading a file from torch.save() that weights and other state have in common. */
#ifndef YK_HUB_TORCH_READ_H
#define YK_HUB_TORCH_READ_H

#include "hub/pickle.h"
#include "hub/weight_file.h"

/* Set the first two, and zero the rest. */
typedef struct {
    yk_weight_file *file;
    bool allows_any_name; /* of a class or function, as opposed to those of plain weights */
    json_t *members;      /* "data/KEY" to [offset, size] */
    uint8_t *pickles;
    yk_pickled_objects objects;
} yk_torch_reader;

/* Gives the object that was saved. Release the reader even after a failure. */
int yk_torch_unpickle(yk_torch_reader *reader, const yk_pickled **saved);
void yk_torch_reader_release(yk_torch_reader *reader);

bool yk_is_plain_tensor(const yk_pickled *value);

/* Appends it to the file's tensors, which must have room. */
int yk_torch_add_tensor(yk_torch_reader *reader, const char *name, const yk_pickled *value);

#endif
