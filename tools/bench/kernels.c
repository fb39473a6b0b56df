#include "bench/kernels.h"

#define PAYLOAD_KERNEL(name, body)                                                                 \
    ".visible .entry " name "(.param .u64 data, .param .u32 steps, .param .u32 seed,\n"            \
    "                         .param .u64 mismatch) {\n"                                           \
    "  .reg .u64 %base, %address, %flag;\n"                                                        \
    "  .reg .u32 %step, %steps, %stride, %seed, %threads, %thread, %want<4>, %got<4>;\n"           \
    "  .reg .pred %finished, %wrong;\n"                                                            \
    "  ld.param.u64 %base, [data];\n"                                                              \
    "  ld.param.u32 %steps, [steps];\n"                                                            \
    "  ld.param.u32 %seed, [seed];\n"                                                              \
    "  ld.param.u64 %flag, [mismatch];\n"                                                          \
    "  cvta.to.global.u64 %base, %base;\n"                                                         \
    "  mov.u32 %threads, %ntid.x;\n"                                                               \
    "  mov.u32 %thread, %tid.x;\n"                                                                 \
    "  mov.u32 %step, %ctaid.x;\n"                                                                 \
    "  mov.u32 %stride, %nctaid.x;\n"                                                              \
    "  mad.lo.u32 %step, %step, %threads, %thread;\n"                                              \
    "  mul.lo.u32 %stride, %stride, %threads;\n"                                                   \
    "next:\n"                                                                                      \
    "  setp.ge.u32 %finished, %step, %steps;\n"                                                    \
    "  @%finished ret;\n"                                                                          \
    "  mad.wide.u32 %address, %step, 16, %base;\n"                                                 \
    "  mad.lo.u32 %want0, %step, 4, %seed;\n"                                                      \
    "  add.u32 %want1, %want0, 1;\n"                                                               \
    "  add.u32 %want2, %want0, 2;\n"                                                               \
    "  add.u32 %want3, %want0, 3;\n" body "  add.u32 %step, %step, %stride;\n"                     \
    "  bra next;\n"                                                                                \
    "}\n"

#define FILL "  st.global.v4.u32 [%address], {%want0, %want1, %want2, %want3};\n"

#define CHECK                                                                                      \
    "  ld.global.v4.u32 {%got0, %got1, %got2, %got3}, [%address];\n"                               \
    "  setp.ne.u32 %wrong, %got0, %want0;\n"                                                       \
    "  setp.ne.or.u32 %wrong, %got1, %want1, %wrong;\n"                                            \
    "  setp.ne.or.u32 %wrong, %got2, %want2, %wrong;\n"                                            \
    "  setp.ne.or.u32 %wrong, %got3, %want3, %wrong;\n"                                            \
    "  @%wrong st.u32 [%flag], 1;\n"

#define DELAY_KERNEL                                                                               \
    ".visible .entry delay(.param .u64 nanoseconds) {\n"                                           \
    "  .reg .u64 %now, %end;\n"                                                                    \
    "  .reg .pred %early;\n"                                                                       \
    "  ld.param.u64 %end, [nanoseconds];\n"                                                        \
    "  mov.u64 %now, %globaltimer;\n"                                                              \
    "  add.u64 %end, %end, %now;\n"                                                                \
    "again:\n"                                                                                     \
    "  mov.u64 %now, %globaltimer;\n"                                                              \
    "  setp.lt.u64 %early, %now, %end;\n"                                                          \
    "  @%early bra again;\n"                                                                       \
    "  ret;\n"                                                                                     \
    "}\n"

/* An old target, which every later GPU accepts. */
#define HEADER ".version 6.0\n.target sm_50\n.address_size 64\n"

const char bench_kernels_ptx[] =
    HEADER PAYLOAD_KERNEL("fill", FILL) PAYLOAD_KERNEL("check", CHECK) DELAY_KERNEL;
