/* A block that a step may leave out, as in LayerDrop. */
#ifndef YK_AUTOGRAD_DROPPABLE_H
#define YK_AUTOGRAD_DROPPABLE_H

#include "autograd/tape.h"

typedef struct {
    yk_segment segment; /* its result is fp32, as its input is */
    bool is_dropped;
    const yk_index *rows; /* if the result has only these rows of the input; or NULL */
    yk_tensor *also_read; /* an earlier tensor that the segment reads too; or NULL */
} yk_droppable;

/* segment(x), or x if it is dropped. Nothing else may use x.
 *
 * A dropped segment still runs, forward and backward, but launches no kernel. So every tensor
 * keeps the offset that the dry run gave it, and every dropout site its number. */
yk_tensor *yk_tape_droppable(yk_tape *t, yk_droppable block, yk_tensor *x);

#endif
