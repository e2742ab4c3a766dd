# The simulator: core/device/launch.h and the PTX layer on the host.
find_package(Boost REQUIRED CONFIG COMPONENTS context)

add_library(isograd_simulator_objects OBJECT barriers.cpp copies.cpp launch.cpp memory.cpp
                                             products.cpp scheduler.cpp warp.cpp)
target_include_directories(isograd_simulator_objects
                           PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_link_libraries(isograd_simulator_objects PUBLIC Boost::context)
# It checks addresses itself, and is several times faster without the sanitizers.
target_compile_options(isograd_simulator_objects PRIVATE -O3 -fno-sanitize=all)

add_library(isograd_simulator STATIC)
target_link_libraries(isograd_simulator PUBLIC isograd_simulator_objects)
