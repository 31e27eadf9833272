// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * iotape's probes. They filter and copy; user space pairs the events.
 * Rebuild the objects with `cargo xtask bpf`.
 */
#include "kernel.h"
#include "dialect.h"
#include PROCESSOR
#include "event.h"
#include "ring.h"
#include "completions.h"
#include "tasks.h"
#include "accounts.h"
#include "cpu_time.h"
#include "task_changes.h"
#include "opening.h"
#include "files.h"
#include "mappings.h"
#include "faults.h"
#include "copies.h"
#include "aio.h"
#include "uring.h"
#include "posix.h"
#include "naming.h"
#include "families.h"
#include "syscalls.h"
#include "devices.h"
#include "page_cache.h"
#include "sockets.h"
#include "disk_waits.h"
#include "stacks.h"
#include "delays.h"
#include "wake_ups.h"
#include "iomap.h"
#include "block.h"
#include "functions.h"
#include "tracepoints.h"
#if BASIC_BPF
#include "uring_5.h"
#else
#include "uring_6.h"
#include "perf.h"
#endif

/* The kernel lends its memory-reading helpers only to programs that may be used under the GPL. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
