if(TARGET reprise_python)
  reprise_add_python_tests(package Python)
endif()
