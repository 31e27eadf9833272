/* The few kernel and ABI definitions that the probes use. The loader relocates each field. */
#pragma once

#include <stdbool.h>
#include <linux/types.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s32 s32;
typedef __s64 s64;

#define CLONE_THREAD	0x10000
#define PF_KTHREAD	0x200000
#define PF_EXITING	0x4
#define PF_IO_WORKER	0x10
#define PF_WQ_WORKER	0x20
#define PF_MEMALLOC	0x800
#define TASK_INTERRUPTIBLE 1
#define TASK_SLEEPS	3
#define TASK_IS_STOPPED	0xc
#define TASK_DEAD	0x80
#define TASK_NOLOAD	0x400
#define FMODE_WRITE	2
#define FMODE_CREATED	0x100000
#define S_IFMT		0170000
#define S_IFREG		0100000
#define S_IFDIR		0040000
#define S_IFBLK		0060000
#define O_CREAT		0100
#define O_TRUNC		01000
#define O_APPEND	02000
#define O_DSYNC		010000
#define O_SYNC_ALONE	04000000
#define O_UNNAMED	020000000
#define AT_FDCWD	-100
#define AT_REMOVEDIR	0x200
#define FADV_WILLNEED	3
#define RWF_DSYNC	0x2
#define RWF_SYNC	0x4
#define RWF_APPEND	0x10
#define RWF_NOAPPEND	0x20
#define OVERLAYFS_MAGIC	0x794c7630
#define FALLOC_FL_PUNCH_HOLE 2
#define AT_BASE		7
#define IOV_MAX		1024
#define EAGAIN		11
#define BTRFS_MAGIC	0x9123683e
#define EXT4_MAGIC	0xef53
#define XFS_MAGIC	0x58465342
#define F2FS_MAGIC	0xf2f52010
#define FS_CLOSE_NOWRITE 0x10
#define FS_OPEN		0x20
#define FS_OPEN_PERM	0x10000
#define VM_WRITE	0x2
#define VM_EXEC		0x4
#define VM_SHARED	0x8
#define VM_MAYSHARE	0x80
#define MS_SYNC		4
#define AF_UNIX		1
#define AF_INET		2
#define AF_INET6	10
#define SOCK_STREAM	1
#define MSG_ERRQUEUE	0x2000
#define MADV_WILLNEED	3
/* Events count in pages of 4 KiB, whatever the machine's are. */
#define PAGE_SHIFT	12

struct user_iovec {
	u64 base;
	u64 length;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr { u32 hash; u32 len; const unsigned char *name; };
struct dentry { struct dentry *d_parent; struct qstr d_name; struct inode *d_inode; };
struct vfsmount { struct dentry *mnt_root; };
struct mount { struct mount *mnt_parent; struct dentry *mnt_mountpoint; struct vfsmount mnt; u32 mnt_fsnotify_mask; };
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct file_system_type { const char *name; };
struct super_block { u32 s_dev; unsigned long s_magic; struct file_system_type *s_type; u32 s_fsnotify_mask; };
struct list_head { struct list_head *next; };
struct file_lock_context { struct list_head flc_lease; };
struct inode {
	unsigned short i_mode;
	struct super_block *i_sb;
	unsigned long i_ino;
	unsigned int i_nlink;
	u32 i_rdev;
	long long i_size;
	u32 i_generation;
	u32 i_fsnotify_mask;
	struct file_lock_context *i_flctx;
};
struct xa_node { u8 shift; void *slots[1]; };
struct xarray { void *xa_head; };
struct address_space { struct inode *host; struct xarray i_pages; };
struct file {
	struct path f_path;
	struct inode *f_inode;
	unsigned int f_flags;
	unsigned int f_mode;
	long long f_pos;
	void *private_data;
	struct address_space *f_mapping;
};
struct fdtable { unsigned int max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct fs_struct { struct path root, pwd; };
/* A large folio's order has a byte of its own up to Linux 6.5, and is then among these flags. */
struct folio { struct address_space *mapping; unsigned long index, _flags_1; u8 _folio_order; };
/* What folios were before Linux 5.16. */
struct page { struct address_space *mapping; unsigned long index; };
enum pageflags { PG_head, PG_uptodate };

struct ns_common { unsigned int inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { unsigned int level; struct upid numbers[1]; };
struct kernfs_node { u64 id; };
struct cgroup_subsys_state { struct cgroup *cgroup; struct cgroup_subsys_state *parent; };
struct cgroup { struct cgroup_subsys_state self; struct kernfs_node *kn; };
struct css_set { struct cgroup *dfl_cgrp; };

struct kioctx { unsigned long user_id; };
struct kioctx_table { unsigned int nr; struct kioctx *table[1]; };
enum maple_type { maple_leaf_64, maple_arange_64 };
struct maple_range_64 { void *slot[1]; };
struct maple_arange_64 { void *slot[1]; };
struct maple_tree { void *ma_root; };
struct rb_node { struct rb_node *rb_right, *rb_left; };
struct rb_root { struct rb_node *rb_node; };
struct mm_struct {
	struct maple_tree mm_mt;
	struct rb_root mm_rb;	/* before Linux 6.1 */
	unsigned long arg_start, saved_auxv[1];
	struct kioctx_table *ioctx_table;
	struct file *exe_file;
};
struct vm_area_struct {
	unsigned long vm_start, vm_end, vm_flags, vm_pgoff;
	struct rb_node vm_rb;
	struct mm_struct *vm_mm;
	struct file *vm_file;
};
struct task_io_accounting { u64 read_bytes, write_bytes; };
struct new_utsname { char nodename[65]; };
struct uts_namespace { struct new_utsname name; };
struct mnt_namespace { struct ns_common ns; };
struct nsproxy { struct uts_namespace *uts_ns; struct mnt_namespace *mnt_ns; };
struct io_uring_task { struct file *registered_rings[1]; };
struct sched_entity { u64 sum_exec_runtime; };
struct cfs_bandwidth { s64 period; u64 quota; };
struct task_group { struct task_group *parent; struct cfs_bandwidth cfs_bandwidth; };

struct task_struct {
	unsigned int __state;
	unsigned long state;	/* before Linux 5.14 */
	void *stack;
	u8 on_cpu;	/* once an int, whose first byte says the same */
	unsigned int in_iowait:1;
	unsigned int flags;
	struct sched_entity se;
	struct task_group *sched_task_group;
	int nr_cpus_allowed;
	struct mm_struct *mm;
	int pid;
	int tgid;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct fs_struct *fs;
	struct files_struct *files;
	struct io_uring_task *io_uring;
	struct css_set *cgroups;
	struct nsproxy *nsproxy;
	void *plug;
	struct task_io_accounting ioac;
	char comm[16];
};

struct kiocb { struct file *ki_filp; long long ki_pos; void *ki_complete; int ki_flags; u16 ki_ioprio; };
struct backing_aio { struct kiocb *orig_iocb; };
struct io_event { u64 data; u64 obj; s64 res; };
struct aio_kiocb { struct kioctx *ki_ctx; struct io_event ki_res; };

struct sock_common { u32 skc_daddr, skc_rcv_saddr; u16 skc_dport, skc_num; unsigned short skc_family; };
struct socket { struct file *file; struct sock *sk; };
struct sock { struct sock_common __sk_common; u16 sk_type; u32 sk_max_ack_backlog; struct socket *sk_socket; };
struct refcount_struct { struct { int counter; } refs; };
struct unix_address { struct refcount_struct refcnt; };
struct unix_sock { struct unix_address *addr; struct sock *peer; };

struct block_device { u32 bd_dev; };
struct gendisk { int major, first_minor; struct block_device *part0; };
struct request_queue { struct gendisk *disk; };
struct bvec_iter { u64 bi_sector; unsigned int bi_size; };
struct bio {
	struct bio *bi_next;
	struct block_device *bi_bdev;
	struct gendisk *bi_disk;	/* before Linux 5.12 */
	unsigned int bi_opf;
	struct bvec_iter bi_iter;
	void *bi_private;
};
/* The suffix is for the loader to drop: event.h has a structure of this name. */
struct request___kernel {
	struct request_queue *q;
	struct gendisk *rq_disk;	/* before Linux 5.17 */
	unsigned int cmd_flags;
	struct bio *bio;
	void *end_io;
};
enum req_flag_bits { __REQ_SYNC, __REQ_META, __REQ_IDLE, __REQ_FUA, __REQ_PREFLUSH };
struct blkdev_dio { struct bio bio; };
struct iomap_iter { struct inode *inode; long long pos; };

/* Registered files: an array of pointers up to Linux 6.12, and of nodes after it. */
struct io_fixed_file { unsigned long file_ptr; };
struct io_rsrc_node { unsigned long file_ptr; };
struct io_rsrc_data { unsigned int nr; struct io_rsrc_node **nodes; };
struct io_file_table { struct io_fixed_file *files; struct io_rsrc_data data; };
struct io_submit_link { struct io_kiocb *head, *last; };
struct io_submit_state { struct io_submit_link link; };
struct io_ring_ctx {
	struct io_submit_state submit_state;
	unsigned int flags;
	unsigned int nr_user_files;
	struct io_file_table file_table;
	void *io_ev_fd, *cq_ev_fd;
	unsigned int cached_sq_head, cached_cq_tail, cq_extra;
};
struct io_uring_cqe { s32 res; };
struct io_cqe { u64 user_data; int fd; };
struct io_kiocb {
	struct file *file;
	u8 opcode;
	unsigned int flags;
	struct io_cqe cqe;
	u64 user_data;	/* before Linux 5.19 */
	struct io_ring_ctx *ctx;
};
/* Each of these overlays the start of an io_kiocb. */
struct io_rw { struct kiocb kiocb; u64 addr; u32 len; int flags; };
struct io_sync { long long len; long long off; int flags; int mode; };
struct io_ftrunc { long long len; };
struct io_timeout { struct io_kiocb *head; };

#pragma clang attribute pop

/* Reads one word of kernel memory, or gives zero. */
static __always_inline u64 kernel_word(const void *address)
{
	u64 word;

	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}

/* A pointer as a plain number. The verifier forbids most arithmetic on one until it is negated. */
static __always_inline u64 address_of(const void *pointer)
{
	u64 address = (u64)pointer;

	asm("%0 = -%0; %0 = -%0" : "+r"(address));
	return address;
}

/* The nth pointer of a kernel array. */
static __always_inline u64 kernel_element(const void *array, u32 index)
{
	return kernel_word((u64 *)address_of(array) + index);
}

/* Stirs the bits, so that nearby pointers land far apart. */
static __always_inline u64 mix(u64 value)
{
	value *= 0x9e3779b97f4a7c15;
	return value ^ value >> 32;
}
