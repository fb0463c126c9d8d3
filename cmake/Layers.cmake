# yoke_layer(NAME dependencies...) makes the static library yk_NAME from the folder's C files.
# Tests link layers directly, so a layer that reaches below itself fails to link.
function(yoke_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(yk_${name} STATIC ${sources})
  target_include_directories(yk_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(yk_${name} PUBLIC ${ARGN})
  if(NOT name MATCHES "^(backend|comm|autograd|parallel|runtime)$")
    target_compile_options(yk_${name} PRIVATE ${fuzzed_layer_options})
  endif()
  set_property(GLOBAL APPEND PROPERTY YOKE_LAYERS yk_${name})
endfunction()

# Joins every layer into libyoke.so, which exports only what include/yoke declares.
function(yoke_link_layers)
  get_property(layers GLOBAL PROPERTY YOKE_LAYERS)
  add_library(yoke SHARED ${PROJECT_SOURCE_DIR}/src/version.c)
  target_include_directories(yoke PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  foreach(layer ${layers})
    target_sources(yoke PRIVATE $<TARGET_OBJECTS:${layer}>)
  endforeach()
  target_link_libraries(yoke PRIVATE ${layers})
  if(NOT SKBUILD) # a wheel cannot hold links
    set_target_properties(yoke PROPERTIES SOVERSION 0 VERSION ${PROJECT_VERSION})
  endif()
endfunction()
