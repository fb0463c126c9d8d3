#include "autograd/logit_port.h"

#include <string.h>

#include "base/memory.h"

enum { STAGED_VALUES = 1 << 20 };

int yk_logit_port_open(yk_logit_port *port, int64_t classes)
{
    port->classes = classes;
    port->staging_size = STAGED_VALUES + classes;
    if (!port->staging)
        port->staging = yk_alloc((size_t)port->staging_size, sizeof *port->staging);
    return port->staging ? YOKE_OK : YOKE_ENOMEM;
}

void yk_logit_port_read(yk_logit_port *port, yk_device *device, yk_matrix from, int64_t rows)
{
    for (int64_t first = 0, count; first < rows; first += count) {
        count = YK_MIN(rows - first, port->staging_size / from.stride);
        device->backend->download(device, port->staging, yk_matrix_from(from, first, 0).data,
                                  (size_t)(count * from.stride) * sizeof(float));
        for (int64_t i = 0; i < count; i++, port->logits += port->classes)
            memcpy(port->logits, port->staging + i * from.stride,
                   (size_t)port->classes * sizeof(float));
    }
}

void yk_logit_port_write(yk_logit_port *port, yk_device *device, yk_matrix to, int64_t rows,
                         float scale)
{
    for (int64_t first = 0, count; first < rows; first += count) {
        count = YK_MIN(rows - first, port->staging_size / to.stride);
        for (int64_t i = 0; i < count; i++, port->grads += port->classes)
            for (int64_t j = 0; j < to.stride; j++)
                port->staging[i * to.stride + j] = j < port->classes ? scale * port->grads[j] : 0;
        device->backend->upload(device, yk_matrix_from(to, first, 0).data, port->staging,
                                (size_t)(count * to.stride) * sizeof(float));
    }
}
