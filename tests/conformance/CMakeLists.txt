add_library(test_actor STATIC actor.c actor_buffers.c actor_channels.c)
target_include_directories(test_actor PUBLIC .)
target_link_libraries(test_actor PUBLIC test_harness)
cushare_warnings(test_actor)

cushare_test_program(conformance driver_calls.c main.c samples.c
    arguments.c buffers.c captures.c channels.c contexts.c copies.c endurance.c events.c exports.c
    buffer_guards.c guards.c listings.c nonsense.c relay.c stalls.c
    keepers.c many_writers.c ordering.c peers.c pools.c progress.c protection.c queues.c requests.c
    selection.c sizing.c stream_pairs.c tickets.c turns.c waiting.c
    $<IF:$<BOOL:${WIN32}>,os_win32.c,os_posix.c>)
target_sources(conformance PRIVATE contract_durable.c contract_handles.c contract_kinds.c
    contract_tickets.c contract_writers.c contract_$<IF:$<BOOL:${WIN32}>,win32,posix>.c)
target_link_libraries(conformance PRIVATE cuda_sim_headers test_actor)
if(TARGET cushare_cli)
    add_dependencies(conformance cushare_cli cushare_probe_cli)
endif()

set(channels context/ argument/ selection/ channel/ waiting/ ordering/ sizing/ protection/)
set(lifetimes peer/ buffer/ export/ ticket/ keeper/ os/ flat/ guard/ pool/ progress/
    writers/ queue/ request/ copies/ contract/ stall/ listing/)

foreach(setups IN ITEMS
        vmm ipc mapped staged host host-to-device,device-to-host linux,no-stream-writes
        no-pin,import-fails,silent-zeros,export-zeroes,error-71,error-801
        jetson,two-gpus,peer-gpus,exclusive,tcc,old-driver,mismatch)
    string(REGEX REPLACE ",.*" "-etc" name ${setups})
    cushare_test(conformance/${name} COMMAND conformance --setup ${setups} ${channels} ${lifetimes})
endforeach()
if(WIN32)
    cushare_test(conformance/wddm
        COMMAND conformance --setup wddm,wddm-lone-writes ${channels} ${lifetimes})
else()
    # Here each process has to find out that the driver batches, which takes a quarter of a second.
    cushare_test(conformance/wddm COMMAND conformance --setup wddm,wddm-lone-writes channel/)
endif()
cushare_test(conformance/turns COMMAND conformance --setup linux,busy-12.0,busy,busy-13.1 turns/)
cushare_test(conformance/memory COMMAND conformance memory/)
cushare_test(conformance/nonsense LABELS slow COMMAND conformance nonsense/)
cushare_test(conformance/million-frames LABELS slow
    COMMAND conformance --setup vmm,host slow/million-frames)
cushare_test(conformance/ten-thousand-buffers LABELS slow
    COMMAND conformance --setup vmm slow/ten-thousand-buffers)

# The same cases on a real GPU. It starts processes one at a time, and every kill needs a new one,
# so beyond the transports themselves most cases that kill are left to the simulated driver.
foreach(setup IN ITEMS vmm ipc mapped staged host linux)
    cushare_test(conformance/gpu/${setup} LABELS gpu
        COMMAND conformance --gpu --setup ${setup} ${channels} ${lifetimes})
endforeach()
set(few_kills ${channels} peer/writer-killed buffer/ export/ ticket/single-use ticket/ranges
    contract/by- contract/allow-mapped contract/any-writer-turns contract/any-writer-increments)
cushare_test(conformance/gpu/mixed LABELS gpu
    COMMAND conformance --gpu --setup host-to-device,device-to-host ${few_kills})
# These faults are added in front of the real driver.
cushare_test(conformance/gpu/faults LABELS gpu
    COMMAND conformance --gpu --setup no-stream-writes,error-801,import-fails ${few_kills})
cushare_test(conformance/gpu/turns LABELS gpu SERIAL COMMAND conformance --gpu --setup linux turns/)
cushare_test(conformance/gpu/memory LABELS gpu SERIAL COMMAND conformance --gpu memory/)

# Under Wine a round trip on a pipe takes about 2 ms.
target_compile_definitions(conformance PRIVATE
    TEST_MANY_RANGES=$<IF:$<BOOL:${CMAKE_CROSSCOMPILING}>,10000,100000>)
