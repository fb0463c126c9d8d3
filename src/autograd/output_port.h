/* Takes a run of passes' logits to the host, and brings their gradients from it. */
#ifndef YK_AUTOGRAD_OUTPUT_PORT_H
#define YK_AUTOGRAD_OUTPUT_PORT_H

#include "backend/device.h"

/* The host's rows have `classes` values, and the device's are padded. Each pointer moves on. */
typedef struct {
    float *logits;      /* or NULL */
    const float *grads; /* in place of the loss's; or NULL */
    bool has_no_labels;
    int64_t classes;
    float *staging; /* owned */
    int64_t staging_size;
} yk_output_port;

/* Makes room, unless there is some. */
int yk_output_port_open(yk_output_port *port, int64_t classes);

void yk_output_port_read(yk_output_port *port, yk_device *device, yk_matrix from, int64_t rows);
void yk_output_port_write(yk_output_port *port, yk_device *device, yk_matrix to, int64_t rows,
                          float scale);

#endif
