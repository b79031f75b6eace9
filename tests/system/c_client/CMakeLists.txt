# A project of its own, which tests/system/c_client/test_c_library.py builds against an installed recurd.
cmake_minimum_required(VERSION 3.22)
project(cases LANGUAGES C)

find_package(recurd 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_executable(cases cases.c)
target_link_libraries(cases PRIVATE recurd::recurd Threads::Threads)
