# Each vocoder's tests carry the label of its model. Those on a GPU run on the stand-in, or in vocoders_card_test on a card.
add_library(vocoders_suites OBJECT audio_decoder_test.cpp code2wav_test.cpp signal_test.cpp)
reprise_compile_together(vocoders_suites)
target_link_libraries(vocoders_suites PUBLIC reprise_pipeline reprise_cpu reprise_test_support)

add_executable(vocoders_test ../api/allocation_counter.cpp)
if(TARGET reprise_gpu_standin)
  target_link_libraries(vocoders_test PRIVATE reprise_gpu_standin)
  target_compile_definitions(vocoders_suites PRIVATE REPRISE_HAS_GPU)
endif()
target_link_libraries(vocoders_test PRIVATE vocoders_suites)
set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
gtest_discover_tests(vocoders_test ${discovery} TEST_FILTER "*Code2Wav*" PROPERTIES LABELS omni)
gtest_discover_tests(vocoders_test ${discovery} TEST_FILTER "-*Code2Wav*" PROPERTIES LABELS video)

if(TARGET reprise_cuda_card)
  add_executable(vocoders_card_test EXCLUDE_FROM_ALL ../api/allocation_counter.cpp)
  target_link_libraries(vocoders_card_test PRIVATE vocoders_suites)
endif()
