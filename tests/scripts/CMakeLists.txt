if(REPRISE_TEST_PYTHON)
  add_test(NAME scripts COMMAND ${REPRISE_TEST_PYTHON} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(scripts PROPERTIES LABELS scripts)
endif()
