/* Tensors on their way between neighbouring ranks of one process, through the host's memory. */
#ifndef YK_COMM_SEND_RECEIVE_H
#define YK_COMM_SEND_RECEIVE_H

#include "backend/backend.h"
#include "comm/rank.h"

typedef enum { YK_ONWARD, YK_BACKWARD } yk_direction;

yk_stage_queue *yk_stage_queues_new(int threads);
void yk_stage_queues_free(yk_stage_queue *queues, int threads);

/* Waits only if the neighbour is many messages behind. */
int yk_stage_send(yk_rank *rank, yk_direction direction, yk_device *device, const void *data,
                  size_t size);

/* The next message that travels in that direction. */
int yk_stage_receive(yk_rank *rank, yk_direction direction, yk_device *device, void *data,
                     size_t size);

#endif
