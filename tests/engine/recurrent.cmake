# The recurrent layers' part of the case list.
set(recurrent_cases recurrent_cases.c recurrent_reference.c)

set(recurrent_forms recurrent_experiment.c recurrent_forms.c recurrent_reference.c)

engine_test(test_recurrent ${recurrent_forms})
add_test(NAME recurrent_cpu COMMAND test_recurrent cpu)
if(TARGET standin)
  add_dependencies(test_recurrent standin)
  add_test(NAME recurrent_cuda_standin COMMAND test_recurrent cuda)
  set_tests_properties(recurrent_cuda_standin PROPERTIES
    ENVIRONMENT "${on_standin}" FAIL_REGULAR_EXPRESSION "stand-in: ")
endif()
