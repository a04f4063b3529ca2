reprise_add_tests(api reprise_api reprise_media reprise_reference SHARING tiny_model.cpp)
target_compile_definitions(api_test PRIVATE REPRISE_SOURCE="${PROJECT_SOURCE_DIR}")
if(NOT REPRISE_BUILD_MEDIA)
  set_source_files_properties(media_files_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
if(TARGET reprise_library)
  reprise_add_python_tests(api Api)
endif()

add_executable(ask ${PROJECT_SOURCE_DIR}/examples/ask.cpp)
target_link_libraries(ask PRIVATE reprise::reprise)
add_dependencies(api_test ask)
add_test(NAME Example.StreamsAnAnswer COMMAND ask Hello ${PROJECT_SOURCE_DIR}/tests/fixtures/models/llama)
set_tests_properties(Example.StreamsAnAnswer PROPERTIES LABELS api ENVIRONMENT REPRISE_WEIGHT_CACHE=off
                                                        PASS_REGULAR_EXPRESSION "\\[[1-9][0-9]* tokens\\]")

add_executable(own_stage ${PROJECT_SOURCE_DIR}/examples/own_stage.cpp)
target_link_libraries(own_stage PRIVATE reprise::reprise)
add_dependencies(api_test own_stage)
add_test(NAME Example.RunsAStageOfItsOwn COMMAND own_stage Hello ${PROJECT_SOURCE_DIR}/tests/fixtures/models/llama)
set_tests_properties(Example.RunsAStageOfItsOwn PROPERTIES LABELS pipeline ENVIRONMENT REPRISE_WEIGHT_CACHE=off
                                                           PASS_REGULAR_EXPRESSION "^[^a-z]+!!\n{\"changed\":[1-9]")
