# The recurrent layers' part of the case list.
set(recurrent_cases recurrent_cases.c recurrent_reference.c)
