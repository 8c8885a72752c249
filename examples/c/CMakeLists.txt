cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES C)

find_package(fusile 0.1 REQUIRED)
add_executable(embed embed.c)
target_link_libraries(embed PRIVATE fusile::runtime_static)
