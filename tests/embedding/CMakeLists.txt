# `scripts/test packages plugins` runs these cases on static builds, and on two versions at once.
add_subdirectory(plugins)
foreach(target IN ITEMS plugin_host c_plugin cpp_plugin)
    cushare_warnings(${target})
endforeach()
foreach(case IN ITEMS reload background left-open constructor)
    cushare_test(embedding/${case} COMMAND plugin_host ${case} $<TARGET_FILE:c_plugin>)
endforeach()
cushare_test(embedding/reload-wrapper COMMAND plugin_host reload $<TARGET_FILE:cpp_plugin>)
cushare_test(embedding/pair
    COMMAND plugin_host pair $<TARGET_FILE:cpp_plugin> $<TARGET_FILE:c_plugin>)
