// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * iotape's probes. They filter and copy; user space pairs the events.
 * Rebuild probes.o with `cargo xtask bpf`.
 */
#include "kernel.h"
#include "x86_64.h"
#include "event.h"
#include "ring.h"
#include "tasks.h"
#include "files.h"
#include "aio.h"
#include "uring.h"
#include "posix.h"
#include "syscalls.h"

/* The kernel lends its memory-reading helpers only to programs that may be used under the GPL. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

/*
 * The end of direct I/O on ext4, XFS and others. Nothing says whose kiocb it is, so it is tried
 * as both kinds. An error here may yet be retried, so only a success counts.
 */
static __always_inline void direct_io_done(u64 *args)
{
	struct kiocb *kiocb = (void *)args[0];
	s64 result = args[2];

	if (!kiocb->ki_complete || result <= 0)
		return;
	if (api_in_use[API_AIO])
		aio_finished((void *)kiocb, result);
	if (api_in_use[API_URING])
		uring_news(EV_FINISHED, (void *)kiocb, result);
}

TWINS("tp_btf/iomap_dio_complete", on_direct_io_done, direct_io_done)
