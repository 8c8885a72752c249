cmake_minimum_required(VERSION 3.25)
project(swap_columns LANGUAGES CXX)

find_package(fusile 0.1 REQUIRED)
add_executable(swap_columns swap_columns.cpp)
target_link_libraries(swap_columns PRIVATE fusile::fusile)
