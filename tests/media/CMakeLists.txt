reprise_add_tests(media reprise_media)
if(NOT REPRISE_BUILD_MEDIA)
  set_source_files_properties(codecs_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
