cmake_minimum_required(VERSION 3.22)
project(yoke_examples C)
find_package(yoke 0.1 REQUIRED)

foreach(name trainer two_ranks)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE yoke::yoke)
endforeach()
