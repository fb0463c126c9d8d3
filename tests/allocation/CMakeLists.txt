# The command's own code, with allocations that fail on request.
file(GLOB command ${PROJECT_SOURCE_DIR}/src/cli/*.c)
add_library(command_as_function OBJECT ${command})
target_link_libraries(command_as_function PRIVATE yk_report)
target_compile_definitions(command_as_function PRIVATE main=command_main)
target_compile_options(command_as_function PRIVATE -Wno-missing-prototypes)

add_executable(failing_allocations failing_allocations.c ${PROJECT_SOURCE_DIR}/src/version.c)
target_link_libraries(failing_allocations PRIVATE command_as_function yk_report)
foreach(name malloc calloc realloc reallocarray strdup strndup vasprintf mmap json_loadb json_loads)
  target_link_options(failing_allocations PRIVATE LINKER:--wrap=${name})
endforeach()
