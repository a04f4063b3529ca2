reprise_add_tests(eagle reprise_api reprise_reference reprise_cpu)
target_sources(eagle_test PRIVATE ../models/model_fixture.cpp)
