/* Launches the gated delta rule. Only bf16 uses the tensor cores: in fp16 the operands of the
 * backward pass would overflow, so they stay fp32. */
#include "backend/cuda/recurrent/delta_backward.cuh"
#include "backend/cuda/recurrent/delta_forward.cuh"
#include "backend/cuda/recurrent/delta_step.cuh"

static bool uses_tensor_cores(yk_device *device, const yk_delta_rule_args &args)
{
    const yk_cuda_device *gpu = yk_cuda(device);
    return args.q.dtype == YK_BF16 && !gpu->turing && !gpu->plain_attention;
}

static launch_shape by_chunks(const yk_delta_rule_args &args, size_t shared_size, int slices = 1)
{
    return {int64_t(chunk_numbers(args.over)) * args.heads, square_threads, shared_size, slices};
}

static launch_shape by_rows(const yk_delta_rule_args &args, size_t shared_size, int slices)
{
    return {int64_t(args.over.row_count) * args.heads, square_threads, shared_size, slices};
}

template <class Element>
static void scan(yk_device *device, const delta_plan<Element> &plan,
                 const scan_operands<Element> &with)
{
    if (plan.args.over.max_count > chunk_tokens || plan.args.over.states.data)
        launch(device, "delta_rule", scan_kernel<Element>,
               by_rows(plan.args, sizeof(square_memory<Element>), plan.value_tiles), plan, with);
}

/* Leaves U, and the states at the boundaries. */
template <class Element> static void find_states(yk_device *device, const delta_plan<Element> &plan)
{
    launch(device, "delta_rule", prepare_kernel<Element>,
           by_chunks(plan.args, sizeof(delta_memory<Element>)), plan);
    scan(device, plan, {plan.u, plan.w, plan.faded_k, plan.states, false});
}

template <class Element> static void run_forward(yk_device *device, const yk_delta_rule_args &args)
{
    const delta_plan<Element> plan = plan_delta<Element>(args, false);
    find_states(device, plan);
    launch(device, "delta_rule", output_kernel<Element>,
           by_chunks(args, sizeof(delta_memory<Element>), plan.value_tiles), plan);
}

template <class Element>
static void run_backward(yk_device *device, const yk_delta_rule_backward_args &args)
{
    const char *const name = "delta_rule_backward";
    const yk_delta_rule_args &forward = args.forward;
    const delta_plan<Element> plan = plan_delta<Element>(forward, true);
    find_states(device, plan);
    launch(device, name, output_grads_kernel<Element>,
           by_chunks(forward, sizeof(delta_memory<Element>)), plan, args.out_grad);
    scan(device, plan, {plan.u_grad, plan.faded_k, plan.w, plan.state_grads, true});
    launch(device, name, chunk_grads_kernel<Element>,
           by_chunks(forward, sizeof(grads_memory<Element>)), plan, args.v_grad, args.gates_grad,
           args.log_rate_grads);

    const int64_t threads = int64_t(forward.over.tokens) * forward.key_heads * key_lanes;
    const launch_shape by_keys = {divide_up(threads, square_threads), square_threads};
    const yk_dtype dtype = is_float<Element> ? YK_F32 : YK_BF16;
    launch(device, name, unnormalize_kernel, by_keys, forward,
           yk_matrix{plan.w.data, dtype, plan.w.cols}, forward.q, args.q_grad, true);
    launch(device, name, unnormalize_kernel, by_keys, forward,
           yk_matrix{plan.faded_k.data, dtype, plan.faded_k.cols}, forward.k, args.k_grad, false);
}

/* Always for fp32 operands, since the self-test may step down to those. */
size_t yk_cuda_delta_rule_scratch_size(yk_device * /* device */, const yk_delta_rule_args *args,
                                       bool backward)
{
    yk_delta_rule_args sizes = *args;
    sizes.scratch = nullptr;
    return plan_delta<float>(sizes, backward).size;
}

void yk_cuda_delta_rule(yk_device *device, const yk_delta_rule_args *args)
{
    if (args->over.states.data) {
        launch(device, "delta_rule", delta_step_kernel,
               by_rows(*args, sizeof(step_memory), divide_up(args->value_dim, warp_size)), *args);
        if (args->over.max_count == 1)
            return;
    }
    if (uses_tensor_cores(device, *args))
        run_forward<bf16>(device, *args);
    else
        run_forward<float>(device, *args);
}

void yk_cuda_delta_rule_backward(yk_device *device, const yk_delta_rule_backward_args *args)
{
    if (uses_tensor_cores(device, args->forward))
        run_backward<bf16>(device, *args);
    else
        run_backward<float>(device, *args);
}
