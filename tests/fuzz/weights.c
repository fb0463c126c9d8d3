/* safetensors, or with FUZZ_TORCH set, pytorch_model.bin and an optimizer's nested state. */
#include "harness.h"
#include "hub/torch_state.h"

static void read_as_state(void)
{
    YK_AUTO_TORCH_STATE(state);
    double number;
    if (passes(yk_torch_state_open(&state, ".", "weights")))
        passes(yk_torch_state_number(&state, json_object_get(state.root, "step"), &number));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    yk_weight_file file;
    float values[256];
    write_input("weights", data, size);
    if (passes(yk_weight_file_open(&file, "weights",
                                   getenv("FUZZ_TORCH") ? YK_TORCH : YK_SAFETENSORS))) {
        for (const yk_stored_tensor *t = file.tensors; t < file.tensors + file.count; t++) {
            int64_t all = yk_tensor_info_count(&t->info), count = YK_MIN(all, 256);
            passes(yk_weight_file_read(&file, t, all - count, count, 1, values));
        }
    }
    yk_weight_file_close(&file);
    if (getenv("FUZZ_TORCH"))
        read_as_state();
    return 0;
}
