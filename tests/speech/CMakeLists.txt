reprise_add_tests(speech reprise_pipeline reprise_cpu reprise_reference)
target_sources(speech_test PRIVATE ../api/allocation_counter.cpp)
