# Somebody else's project, to which the test adds two of the examples.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

find_package(reprise 0.1 REQUIRED)
foreach(program ask own_stage)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE reprise::reprise)
endforeach()
