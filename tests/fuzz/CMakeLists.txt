# tests/python/test_fuzz.py gives each its seeds and runs it.
if(YOKE_SANITIZE)
  file(GLOB clang_runtimes /usr/lib*/clang/*/lib/* /usr/lib/llvm-*/lib/clang/*/lib/*)
  find_library(YOKE_LIBFUZZER NAMES clang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR} clang_rt.fuzzer
               HINTS ${clang_runtimes} REQUIRED)
endif()

add_library(fuzz_harness OBJECT harness.c use_tokenizer.c)
add_library(fuzz_json_mutator OBJECT json_mutator.c)
target_link_libraries(fuzz_harness PUBLIC yk_report)
target_link_libraries(fuzz_json_mutator PUBLIC yk_report)

set(fed_with_json chat tokenizer config checkpoint folder)
foreach(name weights records layout template trainer_checkpoint sentencepiece ${fed_with_json})
  if(YOKE_SANITIZE)
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${YOKE_LIBFUZZER})
    set_target_properties(fuzz_${name} PROPERTIES LINKER_LANGUAGE CXX)
  else() # only compiled
    add_library(fuzz_${name} OBJECT ${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness)
  if(name IN_LIST fed_with_json)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_json_mutator)
  endif()
endforeach()
