cmake_minimum_required(VERSION 3.22)
project(reprise VERSION 0.1.0 LANGUAGES CXX)

option(REPRISE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(REPRISE_BUILD_CLI "Build the reprise command" ON)
option(REPRISE_BUILD_SERVER "Build the HTTP server" ON)
set(REPRISE_SANITIZE "" CACHE STRING "The value of -fsanitize, such as address,undefined")
set(REPRISE_TEST_PYTHON "" CACHE FILEPATH "A Python with pytest, for the tests of the command and the scripts")

include(cmake/settings.cmake)
include(cmake/layers.cmake)

# Each layer may use only those before it.
set(REPRISE_LAYERS base formats text program backends/reference backends/cpu models cache engine api)
if(REPRISE_BUILD_SERVER)
  list(APPEND REPRISE_LAYERS server)
endif()
if(REPRISE_BUILD_CLI)
  list(APPEND REPRISE_LAYERS cli)
endif()
foreach(layer IN LISTS REPRISE_LAYERS)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
    add_subdirectory(src/${layer})
  endif()
endforeach()

if(TARGET reprise_api)
  add_library(reprise::reprise ALIAS reprise_api)
endif()

if(REPRISE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
