# libisograd_torch.so, for the PyTorch that Python finds. It loads in 2.11 and every later release.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m; print(m.distribution('torch').locate_file('torch'))"
  OUTPUT_VARIABLE torch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(isograd_torch MODULE attention.cpp call.cpp plain.cpp rows.cpp)
# The package loads libisograd.so and PyTorch first, so no search path is needed.
set_target_properties(isograd_torch PROPERTIES CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden
                                               SKIP_BUILD_RPATH ON)
target_compile_definitions(isograd_torch PRIVATE TORCH_TARGET_VERSION=0x020b000000000000)
target_compile_options(isograd_torch PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
target_include_directories(isograd_torch SYSTEM PRIVATE ${torch}/include)
target_link_libraries(isograd_torch PRIVATE isograd::isograd ${torch}/lib/libtorch_cpu.so
                                            ${CMAKE_DL_LIBS})
install(TARGETS isograd_torch LIBRARY DESTINATION isograd)
