yoke_layer(base PkgConfig::jansson PkgConfig::utf8proc PkgConfig::xxhash OpenMP::OpenMP_C
           Threads::Threads m)
target_compile_definitions(yk_base PUBLIC YK_VERSION="${PROJECT_VERSION}")
if(fuzzed_layer_options) # it converts every number of a model, and parses nothing
  set_source_files_properties(dtype.c PROPERTIES COMPILE_OPTIONS
                              -fno-sanitize-coverage=trace-pc,trace-cmp)
endif()
