/* The end of direct I/O on ext4, XFS and others, for kernels that refuse function probes. */
#pragma once

/* Nothing says whose kiocb it is, so it is tried as both kinds. */
static __always_inline bool request_finished(struct kiocb *request, struct kiocb *transfer, s64 result)
{
	bool is_aio = aio_finished((void *)request, transfer, result);

	return uring_finished((void *)request, transfer, result) || is_aio;
}

/* overlayfs gives the file system beneath it a copy of the kiocb, which points back at the original. */
static __always_inline struct kiocb *overlay_original(struct kiocb *copy)
{
	if (!bpf_core_type_exists(struct backing_aio))
		return NULL;

	struct kiocb *original = BPF_CORE_READ((struct backing_aio *)copy, orig_iocb);

	return BPF_CORE_READ(original, ki_filp, f_inode, i_sb, s_magic) == OVERLAYFS_MAGIC ? original : NULL;
}

/* An error here may yet be retried, so only a success counts. */
static __always_inline void direct_io_done(u64 *args)
{
	struct kiocb *kiocb = (void *)args[0];
	s64 result = args[2];

	if (!kiocb->ki_complete || result <= 0 || request_finished(kiocb, kiocb, result))
		return;

	struct kiocb *original = overlay_in_use ? overlay_original(kiocb) : NULL;

	if (original)
		request_finished(original, kiocb, result);
}

TWINS("tp_btf/iomap_dio_complete", on_direct_io_done, direct_io_done)
