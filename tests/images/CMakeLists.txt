cushare_test_program(images images.c)
target_link_libraries(images PRIVATE test_actor)
cushare_test(images COMMAND images)
