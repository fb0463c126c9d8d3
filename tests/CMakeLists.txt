pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# tests/c/LAYER/test_NAME.c becomes the test LAYER_NAME, linked against that layer.
file(GLOB unit_tests CONFIGURE_DEPENDS c/*/test_*.c)
foreach(source ${unit_tests})
  string(REGEX MATCH "([a-z]+)/test_([a-z0-9_]+)\\.c$" _ ${source})
  set(name ${CMAKE_MATCH_1}_${CMAKE_MATCH_2})
  add_executable(test_${name} ${source})
  target_include_directories(test_${name} PRIVATE c)
  target_link_libraries(test_${name} PRIVATE yk_${CMAKE_MATCH_1} PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND test_${name})
  if(CMAKE_MATCH_1 STREQUAL train) # its models are too small to gain from threads
    set_property(TEST ${name} PROPERTY ENVIRONMENT OMP_NUM_THREADS=1)
  endif()
endforeach()

enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_subdirectory(emulation)
if(YOKE_HOST_EMULATION)
  add_subdirectory(faults)
endif()

# These need the CUDA toolkit. Their tests have the label nvcc.
if(TARGET yoke_cuda)
  get_target_property(toolkit_headers yoke_cuda_kernels YOKE_TOOLKIT_HEADERS)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>")
  add_subdirectory(nvidia)
  if(TARGET cute_layouts)
    add_subdirectory(ptx)
  endif()
endif()

add_subdirectory(conformance)
add_subdirectory(fuzz)

# As one unit each, the compiler and the linter read the intrinsics' headers once. The portable
# kernels stay apart, since the static analyzer looks only into a unit's main file.
foreach(isa avx2 avx512 wide)
  if(YOKE_SANITIZE AND TARGET yk_simd_${isa})
    set_target_properties(yk_simd_${isa} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()
if(YOKE_SANITIZE)
  add_subdirectory(allocation)
endif()
