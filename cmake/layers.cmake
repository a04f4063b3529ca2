# reprise_add_layer(<name> [PUBLIC libs...] [PRIVATE libs...])
# Makes the library reprise_<name> from the sources under the current folder.
function(reprise_add_layer name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(reprise_${name} STATIC ${sources})
  target_include_directories(reprise_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(reprise_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# reprise_add_tests(<name> libs...)
# Makes the program <name>_test from the sources under the current folder. Its tests carry the CTest label <name>.
function(reprise_add_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE reprise_test_support ${ARGN})
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name})
endfunction()

# reprise_add_python_tests(<name> <Prefix>)
# Makes a test <Prefix>.<topic> of each test_<topic>.py in the current folder, with the labels <name> and python. One
# whose topic starts with "real" needs a download, and is called Real<Prefix>.<topic>.
function(reprise_add_python_tests name prefix)
  if(NOT TARGET reprise_command OR CMAKE_CROSSCOMPILING)
    return()
  endif()
  set(python ${REPRISE_TEST_PYTHON})
  if(NOT python)
    execute_process(COMMAND python3 -c "import jsonschema, pytest" RESULT_VARIABLE missing OUTPUT_QUIET ERROR_QUIET)
    if(NOT missing EQUAL 0)
      message(STATUS "The Python tests of ${name} are left out: run scripts/test, or set REPRISE_TEST_PYTHON")
      return()
    endif()
    set(python python3)
  endif()

  file(GLOB files CONFIGURE_DEPENDS test_*.py)
  foreach(file IN LISTS files)
    cmake_path(GET file STEM stem)
    string(REPLACE "test_" "${prefix}." test ${stem})
    string(REPLACE "${prefix}.real" "Real${prefix}.real" test ${test})
    add_test(NAME ${test} COMMAND ${python} -B -m pytest -q -rs -p no:cacheprovider ${file})
    set_tests_properties(${test} PROPERTIES LABELS "${name};python"
                                            ENVIRONMENT REPRISE_BIN=$<TARGET_FILE:reprise_command>)
  endforeach()
endfunction()
