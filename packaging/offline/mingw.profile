include(default)

[settings]
os=Windows

[conf]
tools.build:compiler_executables={"c":"x86_64-w64-mingw32-gcc","rc":"x86_64-w64-mingw32-windres"}
tools.cmake.cmaketoolchain:extra_variables={"CMAKE_CROSSCOMPILING_EMULATOR":"wine"}
tools.build.cross_building:can_run=True
