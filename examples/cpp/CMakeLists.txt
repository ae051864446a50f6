# A project of its own, which uses an installed fairmargin. See docs/guides/cpp.md.
cmake_minimum_required(VERSION 3.24)
project(fairmargin_example LANGUAGES CXX)

find_package(fairmargin 0.1 REQUIRED)
add_executable(equal_opportunity equal_opportunity.cpp)
target_link_libraries(equal_opportunity PRIVATE fairmargin::core)
