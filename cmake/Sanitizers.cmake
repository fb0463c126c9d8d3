# The builds that only tests use. The one under AddressSanitizer serves the fuzzers too.
if(YOKE_SANITIZE_THREADS)
  set(sanitizers -O0 -fsanitize=thread)
elseif(YOKE_SANITIZE)
  set(sanitizers -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # For every layer but those that run a model, which parse no input.
  set(fuzzed_layer_options -fsanitize-coverage=trace-pc,trace-cmp -fsanitize=float-cast-overflow)
  add_library(fuzz_coverage STATIC tests/fuzz/coverage.c)
  link_libraries($<BUILD_INTERFACE:fuzz_coverage>)
  add_link_options(LINKER:--wrap=__sanitizer_cov_trace_pc)

  # For tests that load a module. Up to GCC 13, LeakSanitizer can misread a module's thread-local
  # block and crash: see issue 1322 of google/sanitizers.
  set(module_test_environment ASAN_OPTIONS=intercept_tls_get_addr=0)
  # What Python must preload to use this build's library.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_FILE ${PROJECT_BINARY_DIR}/sanitizer-runtime.txt)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitizers}>")
add_link_options(${sanitizers})
