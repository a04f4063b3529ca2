find_package(GTest REQUIRED)
include(GoogleTest)

# Test code spends its time in the libraries, and compiles several times faster unoptimised.
add_compile_options(-O0)

# Programs that run on another machine are given a path from the root of the tree.
if(NOT REPRISE_FIXTURES)
  set(REPRISE_FIXTURES ${CMAKE_CURRENT_SOURCE_DIR}/fixtures)
endif()

add_library(reprise_test_support INTERFACE)
target_include_directories(reprise_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(reprise_test_support INTERFACE REPRISE_FIXTURES="${REPRISE_FIXTURES}")
target_link_libraries(reprise_test_support INTERFACE reprise_base GTest::gmock_main)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
