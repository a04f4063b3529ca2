find_package(rapidcheck REQUIRED)
reprise_add_tests(engine reprise_engine reprise_cpu rapidcheck)
