set(templates ${CMAKE_CURRENT_BINARY_DIR}/templates)
if(NOT REPRISE_TEST_PYTHON)
  set(REPRISE_TEST_PYTHON python3)
endif()

# The templates are other projects' files, so they are fetched when the test runs and never committed.
add_test(NAME FetchPopularTemplates COMMAND ${CMAKE_COMMAND} -DPYTHON=${REPRISE_TEST_PYTHON} -DFOLDER=${templates} -P
                                            ${CMAKE_CURRENT_SOURCE_DIR}/fetch.cmake)
set_tests_properties(FetchPopularTemplates PROPERTIES FIXTURES_SETUP popular_templates LABELS popular_templates
                                                      SKIP_REGULAR_EXPRESSION "Skipped:")

add_executable(popular_templates_test popular_templates_test.cpp tool_calls_test.cpp)
target_link_libraries(popular_templates_test PRIVATE reprise_test_support reprise_api)
target_compile_definitions(popular_templates_test PRIVATE REPRISE_POPULAR_TEMPLATES="${templates}")
gtest_discover_tests(popular_templates_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                     PROPERTIES FIXTURES_REQUIRED popular_templates LABELS popular_templates)
