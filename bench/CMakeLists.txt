add_executable(bench_matmul EXCLUDE_FROM_ALL matmul.c)
target_link_libraries(bench_matmul PRIVATE yk_backend)

# For gpu_counts.py: nvcc's objects and the module's host code, on the tests' emulated runtime.
if(YOKE_TESTS AND TARGET yoke_cuda_kernels)
  file(GLOB_RECURSE host_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.c)
  add_library(counted_host_code OBJECT ${host_code})
  target_link_libraries(counted_host_code PUBLIC emulated_gpu ${CMAKE_DL_LIBS})
  target_compile_definitions(counted_host_code PRIVATE yoke_backend_module=yk_cuda_module
    YK_CUDA_BUILD_TOOLKIT="")

  get_target_property(toolkit_headers yoke_cuda_kernels YOKE_TOOLKIT_HEADERS)
  add_library(counted_launches OBJECT counting/launches.c)
  target_include_directories(counted_launches SYSTEM PRIVATE ${toolkit_headers})
  target_compile_options(counted_launches PRIVATE -Wno-unused-parameter)

  add_library(yoke_cuda_counted MODULE counting/module.c $<TARGET_OBJECTS:yoke_cuda_kernels>)
  target_link_libraries(yoke_cuda_counted PRIVATE counted_host_code counted_launches stdc++)
  target_compile_options(yoke_cuda_counted PRIVATE -Wno-unused-parameter)
  target_link_options(yoke_cuda_counted PRIVATE LINKER:--no-undefined LINKER:--wrap=yk_cuda_zero
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/backend/cuda/exports.map)
  set_target_properties(yoke_cuda_counted PROPERTIES
    LINKER_LANGUAGE C
    CUDA_ARCHITECTURES OFF
    CUDA_RUNTIME_LIBRARY None)
endif()
