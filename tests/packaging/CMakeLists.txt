if(TARGET reprise_library)
  reprise_add_python_tests(packaging Packaging)
endif()
