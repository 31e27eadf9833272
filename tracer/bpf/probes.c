// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * iotape's probes. They filter and copy; user space pairs the events.
 * Rebuild probes.o with `cargo xtask bpf`.
 */
#include "kernel.h"
#include "x86_64.h"
#include "event.h"
#include "ring.h"
#include "completions.h"
#include "tasks.h"
#include "accounts.h"
#include "task_changes.h"
#include "files.h"
#include "mappings.h"
#include "faults.h"
#include "copies.h"
#include "aio.h"
#include "uring.h"
#include "posix.h"
#include "naming.h"
#include "syscalls.h"
#include "devices.h"
#include "page_cache.h"
#include "wake_ups.h"
#include "iomap.h"
#include "block.h"
#include "tracepoints.h"
#include "perf.h"

/* The kernel lends its memory-reading helpers only to programs that may be used under the GPL. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
